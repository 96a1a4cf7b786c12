// The memory behind Message and Draft. Small blocks are kept for reuse by the thread that frees
// them; large ones are mapped, and go straight back to the system.
#pragma once

#include <hawser/messages.hpp>

#include "libhawser/link/buffers.hpp"
#include "libhawser/link/frame.hpp"

namespace hawser::detail {

struct alignas(std::max_align_t) MessageBlock {
    MessageBlock* next;
    size_t size;
    size_t footprint;

    std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
};

Message make_message(size_t size);  // may throw bad_alloc
Message copy_message(ByteView bytes);

class MessageQueue {
public:
    MessageQueue() = default;
    ~MessageQueue();
    MessageQueue(const MessageQueue&) = delete;
    MessageQueue& operator=(const MessageQueue&) = delete;

    [[nodiscard]] bool empty() const { return first_ == nullptr; }
    [[nodiscard]] size_t footprint() const { return footprint_; }
    void push(Message message);
    Message pop();

private:
    MessageBlock* first_ = nullptr;
    MessageBlock* last_ = nullptr;
    size_t footprint_ = 0;
};

// Either one of a link's send buffers, with room left for the headers, or ordinary memory.
class DraftState final {
public:
    static constexpr size_t headers = frame_header_size + record_header_size;

    static void* operator new(size_t size);
    static void operator delete(void* state);

    DraftState() = default;
    ~DraftState();
    DraftState(const DraftState&) = delete;
    DraftState& operator=(const DraftState&) = delete;

    ByteSpan bytes;
    std::shared_ptr<LinkMemory> lender;
    Buffer buffer{};
    Message plain;
};

}  // namespace hawser::detail
