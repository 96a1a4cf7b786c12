// What the peer lets us send: a number of messages, and buffers to fill in turn.
#pragma once

#include <array>
#include <cstdint>

#include "librdmacm/rsocket/stream/stream_wire.hpp"

namespace hawser::rsocket {

class SendWindow {
public:
    static constexpr uint32_t slot_count = 2;

    SendWindow() = default;
    // `spare` credits are never used.
    SendWindow(uint16_t credits, uint16_t spare, RemoteBuffer first_buffer)
        : slots_{first_buffer},
          ample_(first_buffer.length / 2),
          peer_queue_(credits),
          spare_(spare),
          limit_(credits) {}

    [[nodiscard]] bool has_credit() const { return credits() > spare_; }
    void use_credit() { ++sent_; }

    // The most that the next data message may carry.
    [[nodiscard]] uint32_t room() const { return has_credit() ? slots_[current_].length : 0; }

    // Whether the peer's buffers can take a fair amount more, besides the bytes that are `promised`.
    // They can whenever no more than a quarter of its ring is unread.
    [[nodiscard]] bool is_ample(uint32_t promised) const {
        return uint64_t{slots_[0].length} + slots_[1].length - promised >= ample_;
    }

    // Where a data message of no more than room() bytes goes.
    RemoteBuffer take(uint32_t bytes) {
        RemoteBuffer& slot = slots_[current_];
        const RemoteBuffer target{slot.address, slot.key, bytes};
        slot.address += bytes;
        slot.length -= bytes;
        if (slot.length == 0) {
            current_ = (current_ + 1) % slot_count;
        }
        use_credit();
        return target;
    }

    // False if the limit goes back, or promises more than the peer's queue holds.
    [[nodiscard]] bool raise_limit(uint16_t limit) {
        const auto offered = static_cast<uint16_t>(limit - sent_);
        if (offered < credits() || offered > peer_queue_) {
            return false;
        }
        limit_ = limit;
        return true;
    }

    // The slot that the peer writes next.
    [[nodiscard]] uint32_t awaited_slot() const { return awaited_; }

    // False if the buffer is impossible, or replaces one that is not yet full.
    [[nodiscard]] bool add_buffer(RemoteBuffer buffer) {
        if (buffer.length == 0 || buffer.wraps() || slots_[awaited_].length != 0) {
            return false;
        }
        slots_[awaited_] = buffer;
        awaited_ = (awaited_ + 1) % slot_count;
        return true;
    }

private:
    [[nodiscard]] uint16_t credits() const { return static_cast<uint16_t>(limit_ - sent_); }

    std::array<RemoteBuffer, slot_count> slots_{};
    uint32_t ample_ = 0;
    uint32_t current_ = 0;
    uint32_t awaited_ = 1;
    uint16_t peer_queue_ = 0;
    uint16_t spare_ = 0;
    uint16_t limit_ = 0;  // this and sent_ count modulo 65536
    uint16_t sent_ = 0;
};

}  // namespace hawser::rsocket
