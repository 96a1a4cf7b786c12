// What we let the peer send: positions in a ring that is offered half by half, and credits.
#pragma once

#include <cstdint>

namespace hawser::rsocket {

class ReceiveWindow {
public:
    struct Grant {
        uint16_t limit;
        bool with_buffer;
        uint32_t slot;    // in the peer's table
        uint32_t offset;  // in the ring
    };

    ReceiveWindow() = default;
    // The greeting has offered the first half, and `queue` credits.
    ReceiveWindow(uint32_t half, uint16_t queue, uint32_t peer_slots)
        : half_(half), peer_slots_(peer_slots), queue_(queue), offered_(half) {}

    [[nodiscard]] uint32_t half() const { return half_; }
    [[nodiscard]] uint32_t readable() const { return static_cast<uint32_t>(received_ - consumed_); }
    [[nodiscard]] uint32_t read_offset() const { return ring_offset(consumed_); }
    void consume(uint32_t bytes) { consumed_ += bytes; }

    // Counts a message that needs a credit. False if the peer had none, or no room for the bytes.
    [[nodiscard]] bool arrive(uint32_t bytes) {
        const uint64_t half_end = offered_ - received_ > half_ ? offered_ - half_ : offered_;
        if (since_grant_ == queue_ || bytes > half_end - received_) {
            return false;
        }
        ++since_grant_;
        ++messages_;
        received_ += bytes;
        return true;
    }

    // The bytes lie in the ring and need no record, so a credit returns as soon as its message
    // has arrived, even if the program has not read it.
    [[nodiscard]] bool grant_due() const { return half_is_free() || since_grant_ > (queue_ - 1) / 2; }

    Grant grant() {
        const Grant next{static_cast<uint16_t>(messages_ + queue_), half_is_free(), next_slot_,
                         ring_offset(offered_)};
        since_grant_ = 0;
        if (next.with_buffer) {
            offered_ += half_;
            next_slot_ = (next_slot_ + 1) % peer_slots_;
        }
        return next;
    }

private:
    [[nodiscard]] bool half_is_free() const { return offered_ - consumed_ <= half_; }
    [[nodiscard]] uint32_t ring_offset(uint64_t position) const {
        return static_cast<uint32_t>(position % (uint64_t{2} * half_));
    }

    uint32_t half_ = 1;
    uint32_t peer_slots_ = 2;
    uint32_t next_slot_ = 1;
    uint16_t queue_ = 1;
    uint16_t messages_ = 0;  // modulo 65536
    uint16_t since_grant_ = 0;
    uint64_t offered_ = 0;  // consumed_ <= received_ <= offered_, in bytes since the start
    uint64_t received_ = 0;
    uint64_t consumed_ = 0;
};

}  // namespace hawser::rsocket
