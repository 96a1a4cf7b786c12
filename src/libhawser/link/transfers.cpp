#include "libhawser/link/transfers.hpp"

#include "libhawser/errors/errors.hpp"

namespace hawser::detail {
namespace {

// Enough to keep a fast link full, and little enough that probes and deadlines don't wait long behind it.
constexpr size_t most_in_flight = size_t{4} << 20;
constexpr size_t room_left_for_frames = 8;

// A chain is posted by one call, and has two groups. Only the last request of a group is signalled.
constexpr size_t group_requests = 16;
constexpr size_t group_bytes = size_t{1} << 20;
constexpr size_t chain_requests = 2 * (group_requests + 1);  // with their confirmations

// Soft iWARP stalls when both ends start more reads than their depth allows.
constexpr size_t most_reads_in_flight = 56;

struct Piece {
    ByteSpan local;
    uint64_t remote;
};

Piece next_piece(const Transfer& transfer) {
    const Transfer::Plan& plan = transfer.plan;
    if (!plan.runs.list.empty()) {
        const Run& run = plan.runs.list[transfer.run];
        return {{plan.runs.base + run.local + transfer.into_run, run.size - transfer.into_run},
                run.remote + transfer.into_run};
    }
    const uint64_t nth = plan.skipped + transfer.posted;
    const ByteSpan rest = plan.local.subspan(transfer.posted);
    return {rest.first(static_cast<size_t>(std::min<uint64_t>(rest.size(), plan.stripes.run_from(nth)))),
            plan.stripes.place_of(nth)};
}

bool is_pinned(const Transfer& transfer) {
    return covers(transfer.pin.bytes, next_piece(transfer).local.first(1));
}

}  // namespace

void Transfers::add(Transfer& transfer, const Transfer::Plan& plan) {
    transfer.plan = plan;
    transfer.posted = transfer.done = transfer.run = transfer.into_run = 0;
    transfer.error.reset();
    if (plan.size() != 0) {
        waiting_.push_back(transfer);
    }
}

bool Transfers::has_room_for_chain(const SendQueue& queue, const Transfer& transfer) const {
    return queue.room() >= room_left_for_frames + chain_requests && in_flight_ < most_in_flight &&
           (transfer.plan.kind != WorkRequest::Kind::read ||
            requests_in_flight_ + 2 * group_requests <= most_reads_in_flight);
}

bool Transfers::post(SendQueue& queue, const RegionTable& regions,
                     const std::optional<WorkRequest>& confirmation) {
    bool one_failed = false;
    while (waiting() && has_room_for_chain(queue, waiting_.first())) {
        Transfer& transfer = waiting_.first();
        if (is_pinned(transfer)) {
            const bool confirms =
                confirmation && transfer.plan.must_land && transfer.plan.kind == WorkRequest::Kind::write;
            queue.reserve(chain_requests);
            for (int group = 0; group < 2 && post_group(queue, transfer, confirms ? &*confirmation : nullptr);
                 ++group) {
            }
        } else if (transfer.busy()) {
            break;
        } else if (const Result<> pinned = pin_next_part(transfer, regions); !pinned) {
            if (in_flight_ != 0) {
                break;  // those may be what fills the locked-memory limit
            }
            transfer.error = pinned.error();
            transfer.stop();
            one_failed = true;
        }
    }
    return one_failed;
}

// A batch in memory that isn't registered gets one registration, unless that would pin far more than it
// moves.
Result<> Transfers::pin_next_part(Transfer& transfer, const RegionTable& regions) {
    const Transfer::Plan& plan = transfer.plan;
    const Rights rights = plan.kind == WorkRequest::Kind::read ? regions.domain()->read_target_rights() : 0;
    transfer.pin = {};
    if (!plan.runs.list.empty() && transfer.posted == 0) {
        // The peer could write to the gaps of an iWARP read.
        const bool dense = (rights & remote_write) == 0 &&
                           (plan.local.size() <= RegionTable::most_temporary ||
                            plan.local.size() / 4 <= plan.size() || !regions.domain()->pins());
        if (Result<Pin> whole = regions.pin(plan.local, rights, dense ? SIZE_MAX : 0);
            whole && whole->bytes.size() == plan.local.size()) {
            transfer.pin = std::move(*whole);
            return {};
        }
    }
    const ByteSpan wanted =
        plan.runs.list.empty() ? plan.local.subspan(transfer.posted) : next_piece(transfer).local;
    transfer.pin = HAWSER_CHECK(regions.pin(wanted, rights));
    return {};
}

// Returns whether more can follow at once.
bool Transfers::post_group(SendQueue& queue, Transfer& transfer, const WorkRequest* confirmation) {
    const Transfer::Plan& plan = transfer.plan;
    const uintptr_t pin_start = address_of(transfer.pin.bytes);
    const size_t pin_size = transfer.pin.bytes.size();
    const size_t before = transfer.posted;
    const size_t total = plan.size();
    WorkRequest work{.kind = plan.kind,
                     .raw_key = plan.raw_key,
                     .local_key = transfer.pin.local_key,
                     .remote = plan.remote};
    WorkRequest* const first = queue.reserve(group_requests + 1);
    WorkRequest* next = first;
    do {
        const Piece piece = next_piece(transfer);
        const size_t into_pin = address_of(piece.local) - pin_start;
        if (into_pin >= pin_size) {
            break;
        }
        const size_t size = std::min({piece.local.size(), pin_size - into_pin, largest_piece});
        work.size = static_cast<uint32_t>(size);
        work.local_address = transfer.pin.address + into_pin;
        work.remote.address = plan.remote.address + piece.remote;
        *next++ = work;
        transfer.posted += size;
        transfer.run += size == piece.local.size() ? 1 : 0;
        transfer.into_run = size == piece.local.size() ? 0 : transfer.into_run + size;
    } while (next != first + group_requests && transfer.posted != total &&
             transfer.posted - before < group_bytes);

    if (confirmation != nullptr) {
        *next++ = *confirmation;
    }
    next[-1].prompt = true;
    const auto requests = static_cast<size_t>(next - first);
    queue.added(requests);
    queue.remember({PostedWork::Kind::transfer, {}, &transfer, transfer.posted - before, requests});
    in_flight_ += transfer.posted - before;
    requests_in_flight_ += requests;
    if (transfer.posted == total) {
        transfer.unlink();
        return false;
    }
    return in_flight_ < most_in_flight && is_pinned(transfer);
}

void Transfers::retire(const PostedWork& work, bool succeeded) {
    Transfer& transfer = *work.transfer;
    const auto size = static_cast<size_t>(work.number);
    in_flight_ -= size;
    requests_in_flight_ -= work.requests;
    if (succeeded) {
        transfer.done += size;
        moved_ += size;
    } else {
        transfer.posted -= size;
    }
    if (transfer.finished()) {
        transfer.stop();
    }
}

void Transfers::stop_all() {
    while (waiting()) {
        waiting_.front()->stop();
    }
}

}  // namespace hawser::detail
