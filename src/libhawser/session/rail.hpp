// One of a session's paths to its peer.
#pragma once

#include <unordered_map>

#include "libhawser/link/transfers.hpp"
#include "libhawser/session/chunk.hpp"
#include "libhawser/session/rail_meter.hpp"
#include "libhawser/session/replay_log.hpp"

namespace hawser::detail {

// The connecting end numbers a session's rails, from 1.
using RailId = PathId;

// The link of a rail. Tests put one in memory here.
class RailLink {
public:
    enum class State { open, lost, left_by_peer, misused };

    virtual ~RailLink() = default;

    // The place for a chunk, or null if there is no room now. Unless it is `at_once`, push() may wait for the
    // end of the loop's turn.
    virtual std::byte* append(size_t size) = 0;
    virtual void push(bool at_once) = 0;
    virtual bool has_unsent_chunks() = 0;

    // What has arrived can still be read once the link has ended.
    virtual std::optional<ByteView> front() = 0;
    virtual void pop() = 0;

    virtual void start(Transfer& transfer, const Transfer::Plan& plan) = 0;

    // A probe is answered once the peer's host has all that was pushed before it. A `hurried` one doesn't
    // wait for the answer to the last.
    virtual uint64_t probe(bool hurried) = 0;
    [[nodiscard]] virtual bool answered(uint64_t probe) const = 0;
    virtual bool take_heard() = 0;

    // After this no byte of the rail lands in this host's memory, or is read from it.
    virtual void end(const Error& why, bool session_ends) noexcept = 0;
    [[nodiscard]] virtual State state() const = 0;
    [[nodiscard]] virtual Error failure() const = 0;
};

struct Rail {
    // Takes a chunk whose trailer is yet to be filled in. False if there is no room now.
    bool send(ByteView chunk, uint64_t number, uint64_t confirmed) {
        std::byte* place = link->append(chunk.size());
        if (place == nullptr) {
            return false;
        }
        const size_t body = FieldWriter{place}.put(chunk.first(chunk.size() - Trailer::size)).size();
        encode_trailer({number, confirmed, static_cast<uint8_t>(chunk.back())}, place + body);
        info.bytes_sent += chunk.size();
        return unpushed = true;
    }

    // Such a rail is given up, if another is responsive.
    [[nodiscard]] bool has_fallen_silent() const { return silent_ticks >= most_silent_ticks; }

    static constexpr unsigned most_silent_ticks = 5;

    RailId id = no_path;
    std::unique_ptr<RailLink> link;
    RailInfo info;
    RailMeter meter;
    bool unpushed = false;

    bool heard = false;  // since the last tick
    unsigned silent_ticks = 0;
    uint64_t awaited_probe = 0;  // for the probe of the link above
    uint64_t awaited_check = 0;

    uint64_t last_number = 0;  // the highest that it has carried
    MessageQueue notices;      // chunks without a number that wait for room

    // Bytes of bulk chunks, in all.
    uint64_t bulk_sent = 0;
    uint64_t bulk_receipted = 0;
    uint64_t bulk_arrived = 0;
    bool owes_receipt = false;

    std::unordered_map<uint32_t, RailKey> keys;  // the peer's
    size_t moving = 0;                           // bytes of writes and reads
};

}  // namespace hawser::detail
