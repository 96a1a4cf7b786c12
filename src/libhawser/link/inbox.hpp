// Keeps receives posted, and holds the data frames that have arrived until they have been read.
#pragma once

#include "libhawser/link/link_memory.hpp"
#include "libhawser/link/window.hpp"
#include "libhawser/loop/fifo.hpp"

namespace hawser::detail {

class Inbox {
public:
    static constexpr uint64_t receive_id = uint64_t{1} << 62;

    explicit Inbox(Window& window) : window_(window) {}

    void start(ibv_qp* qp, BufferPool& pool, const LinkSettings& settings);

    // Lets go of the buffers. What is unread moves to ordinary memory; false if there is none for it.
    // A forked child lacks the buffers, and keeps nothing.
    bool stop(bool keep_unread) noexcept;

    int replenish();  // 0 or an errno
    int post(unsigned count);

    // Receives complete in the order of their posting. Each must be kept or recycled.
    Buffer take_completed() { return posted_.pop(); }
    void keep(const Buffer& buffer, ByteView records);
    void recycle(const Buffer& buffer) { pool_->give(buffer); }

    // Reading. Records that only steer direct writes are left out.
    [[nodiscard]] bool empty() const { return unread_.empty(); }
    [[nodiscard]] Record front() const {
        Record record = first_record(unread_);
        record.body = record.body.subspan(partly_read_);
        return record;
    }
    void consume(size_t bytes);  // of the front record's body
    void pop();
    [[nodiscard]] uint64_t pops() const { return pops_; }

private:
    struct Frame {
        Buffer buffer;
        ByteView records;
    };

    void find_next_record();

    Window& window_;
    ibv_qp* qp_ = nullptr;
    BufferPool* pool_ = nullptr;
    size_t buffer_size_ = 0;
    Fifo<Buffer> posted_;
    Fifo<Frame> frames_;
    std::vector<std::byte> leftovers_;
    ByteView unread_;  // of the first frame, or of the leftovers
    size_t partly_read_ = 0;
    uint64_t pops_ = 0;
};

}  // namespace hawser::detail
