// One-sided writes and reads of any size, cut into work requests.
#pragma once

#include <optional>

#include "libhawser/link/send_queue.hpp"
#include "libhawser/link/stripes.hpp"
#include "libhawser/loop/list.hpp"
#include "libhawser/memory/regions.hpp"

namespace hawser::detail {

// Bytes of a batch that are contiguous at both ends.
struct Run {
    Run() {}  // NOLINT(modernize-use-equals-default): a long list of them is not to be zeroed
    Run(size_t local_offset, uint64_t remote_offset, size_t length, size_t entry)
        : local(local_offset), remote(remote_offset), size(length), first_entry(entry) {}

    size_t local;
    uint64_t remote;
    size_t size;
    size_t first_entry;
};

// Its owner looks at it whenever the link has made progress. While it is busy, only the end of the
// link lets go of it.
struct Transfer : Linked {
    struct Plan {
        WorkRequest::Kind kind = WorkRequest::Kind::write;  // or read
        ByteSpan local;
        RemoteMemory remote;
        Stripes stripes;
        uint64_t skipped = 0;    // bytes of the stripes that come before `local`
        bool raw_key = false;    // the user gave the key, and not the peer
        bool must_land = false;  // a write is done only once it is in the peer's memory

        // A batch has these in place of stripes. They lie within `local`.
        struct {
            std::span<const Run> list;
            std::byte* base = nullptr;  // of their local offsets
            size_t bytes = 0;
        } runs;

        [[nodiscard]] size_t size() const { return runs.list.empty() ? local.size() : runs.bytes; }
    };

    [[nodiscard]] bool busy() const { return posted != done; }
    [[nodiscard]] bool finished() const { return !linked() && !busy(); }
    [[nodiscard]] bool whole() const { return done == plan.size(); }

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
    size_t run = 0;              // of a batch: the next to post,
    size_t into_run = 0;         // and how much of it has been
    std::optional<Error> error;  // if its memory could not be registered
};

// The device only reads the source of a write.
inline ByteSpan as_source(ByteView bytes) {
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

class Transfers {
public:
    static constexpr size_t largest_piece = size_t{1} << 20;

    void add(Transfer& transfer, const Transfer::Plan& plan);
    [[nodiscard]] bool waiting() const { return !waiting_.empty(); }
    [[nodiscard]] bool idle() const { return waiting_.empty() && in_flight_ == 0; }

    // Returns whether one has finished, by failing. Where a write can be done before it has landed,
    // `confirmation` is the request that shows that it has.
    bool post(SendQueue& queue, const RegionTable& regions,
              const std::optional<WorkRequest>& confirmation = {});

    void retire(const PostedWork& work, bool succeeded);
    void stop_all();
    [[nodiscard]] uint64_t bytes_moved() const { return moved_; }

private:
    static Result<> pin_next_part(Transfer& transfer, const RegionTable& regions);
    [[nodiscard]] bool has_room_for_chain(const SendQueue& queue, const Transfer& transfer) const;
    bool post_group(SendQueue& queue, Transfer& transfer, const WorkRequest* confirmation);

    List<Transfer> waiting_;
    size_t in_flight_ = 0;
    size_t requests_in_flight_ = 0;
    uint64_t moved_ = 0;
};

}  // namespace hawser::detail
