// One-sided writes and reads of any size, cut into work requests.
#pragma once

#include <optional>

#include "libhawser/link/send_queue.hpp"
#include "libhawser/link/stripes.hpp"
#include "libhawser/loop/list.hpp"
#include "libhawser/memory/regions.hpp"

namespace hawser::detail {

// Its owner looks at it whenever the link has made progress. While it is busy, only the end of the
// link lets go of it.
struct Transfer : Linked {
    struct Plan {
        WorkRequest::Kind kind = WorkRequest::Kind::write;  // or read
        ByteSpan local;
        RemoteMemory remote;
        Stripes stripes;
        uint64_t skipped = 0;  // bytes of the stripes that come before `local`
        bool raw_key = false;  // the user gave the key, and not the peer
    };

    [[nodiscard]] bool busy() const { return posted != done; }
    [[nodiscard]] bool finished() const { return !linked() && !busy(); }
    [[nodiscard]] bool whole() const { return done == plan.local.size(); }

    // Posts no more of it.
    void stop() {
        unlink();
        if (!busy()) {
            pin = {};
        }
    }

    Plan plan;
    size_t posted = 0;
    size_t done = 0;
    Pin pin;
    size_t pinned_to = 0;
    std::optional<Error> error;  // if its memory could not be registered
};

// The device only reads the source of a write.
inline ByteSpan as_source(ByteView bytes) {
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

class Transfers {
public:
    void add(Transfer& transfer, const Transfer::Plan& plan);
    [[nodiscard]] bool waiting() const { return !waiting_.empty(); }
    [[nodiscard]] bool idle() const { return waiting_.empty() && in_flight_ == 0; }

    // Returns whether one has finished, by failing.
    bool post(SendQueue& queue, const RegionTable& regions);

    void retire(const PostedWork& work, bool succeeded);
    void stop_all();
    [[nodiscard]] uint64_t bytes_moved() const { return moved_; }

private:
    static Result<> pin_next_part(Transfer& transfer, const RegionTable& regions);
    void post_piece(SendQueue& queue, Transfer& transfer);

    List<Transfer> waiting_;
    size_t in_flight_ = 0;
    uint64_t moved_ = 0;
};

}  // namespace hawser::detail
