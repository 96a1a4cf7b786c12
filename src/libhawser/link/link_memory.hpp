// A link's own registered memory. The peer can reach one byte of it: the beacon that its probes read.
#pragma once

#include <vector>

#include "libhawser/link/handshake.hpp"
#include "libhawser/link/link_settings.hpp"
#include "libhawser/memory/domain.hpp"

namespace hawser::detail {

struct Buffer {
    std::byte* data = nullptr;
    uint32_t key = 0;
    bool extra = false;  // not one of those that an idle link keeps

    [[nodiscard]] ibv_sge piece(size_t length) const {
        return {reinterpret_cast<uintptr_t>(data), static_cast<uint32_t>(length), key};
    }
};

// Hands out the buffers that it began with first, so that extra ones fall idle and can be freed.
class BufferPool {
public:
    void start(const Registration& memory, size_t offset, size_t buffer_size, unsigned count);

    [[nodiscard]] bool exhausted() const { return free_.empty() && free_extra_.empty(); }
    [[nodiscard]] unsigned count() const { return first_count_ + extra_count_; }
    [[nodiscard]] bool grown() const { return extra_count_ != 0; }
    [[nodiscard]] size_t extra_pinned_bytes() const;

    Buffer take();
    void give(const Buffer& buffer) { (buffer.extra ? free_extra_ : free_).push_back(buffer); }

    // False when short of (lockable) memory, and then for a second without trying.
    bool grow_to(unsigned total) noexcept;
    void trim();  // frees the extra buffers if none is in use

private:
    void add(const Registration& memory, size_t offset, unsigned count, bool extra);

    std::shared_ptr<Domain> domain_;
    size_t buffer_size_ = 0;
    unsigned first_count_ = 0;
    unsigned extra_count_ = 0;
    std::vector<Buffer> free_;
    std::vector<Buffer> free_extra_;
    std::vector<std::unique_ptr<Registration>> slabs_;
    Clock::time_point next_try_;
};

class LinkMemory {
public:
    static constexpr size_t control_frame_size = min_buffer_size;

    static Result<std::shared_ptr<LinkMemory>> create(const std::shared_ptr<Domain>& domain,
                                                      const LinkSettings& settings);

    // There are more of these than control credits, so the peer has had a slot's frame before its next use.
    Buffer next_control_slot();

    [[nodiscard]] RemoteMemory beacon() const { return beacon_->remote(); }
    [[nodiscard]] ibv_sge probe_sink() const;
    [[nodiscard]] size_t pinned_bytes() const;

    BufferPool receives;
    BufferPool sends;
    unsigned lent = 0;  // send buffers in the program's hands

private:
    std::unique_ptr<Registration> block_;
    std::unique_ptr<Registration> beacon_;
    unsigned next_slot_ = 0;
};

}  // namespace hawser::detail
