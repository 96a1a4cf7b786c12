#include "libhawser/link/transfers.hpp"

#include "libhawser/errors/errors.hpp"

namespace hawser::detail {
namespace {

// Enough to keep a fast link full, and little enough that probes and deadlines don't wait long behind it.
constexpr size_t most_in_flight = size_t{4} << 20;
constexpr size_t largest_piece = size_t{1} << 20;
constexpr size_t room_left_for_frames = 8;

}  // namespace

void Transfers::add(Transfer& transfer, const Transfer::Plan& plan) {
    transfer.plan = plan;
    transfer.posted = transfer.done = transfer.pinned_to = 0;
    transfer.error.reset();
    if (!plan.local.empty()) {
        waiting_.push_back(transfer);
    }
}

bool Transfers::post(SendQueue& queue, const RegionTable& regions) {
    bool one_failed = false;
    while (waiting() && queue.room() > room_left_for_frames && in_flight_ < most_in_flight) {
        Transfer& transfer = *waiting_.front();
        if (transfer.posted < transfer.pinned_to) {
            post_piece(queue, transfer);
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

Result<> Transfers::pin_next_part(Transfer& transfer, const RegionTable& regions) {
    const Rights rights =
        transfer.plan.kind == WorkRequest::Kind::read ? regions.domain()->read_target_rights() : 0;
    transfer.pin = {};
    transfer.pin = HAWSER_CHECK(regions.pin(transfer.plan.local.subspan(transfer.posted), rights));
    transfer.pinned_to = transfer.posted + transfer.pin.size;
    return {};
}

void Transfers::post_piece(SendQueue& queue, Transfer& transfer) {
    const Transfer::Plan& plan = transfer.plan;
    const uint64_t nth = plan.skipped + transfer.posted;
    const auto size = static_cast<size_t>(std::min<uint64_t>(
        {largest_piece, transfer.pinned_to - transfer.posted, plan.stripes.run_from(nth)}));
    const size_t into_pin = transfer.posted - (transfer.pinned_to - transfer.pin.size);
    queue.add({.kind = plan.kind,
               .prompt = true,
               .raw_key = plan.raw_key,
               .size = static_cast<uint32_t>(size),
               .local_key = transfer.pin.local_key,
               .local_address = transfer.pin.address + into_pin,
               .remote = {plan.remote.address + plan.stripes.place_of(nth), plan.remote.key}});
    queue.remember({PostedWork::Kind::transfer, {}, &transfer, size});
    in_flight_ += size;
    transfer.posted += size;
    if (transfer.posted == plan.local.size()) {
        transfer.unlink();
    }
}

void Transfers::retire(const PostedWork& work, bool succeeded) {
    Transfer& transfer = *work.transfer;
    const auto size = static_cast<size_t>(work.number);
    in_flight_ -= size;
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
