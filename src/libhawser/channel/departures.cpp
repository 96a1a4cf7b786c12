#include "libhawser/channel/departures.hpp"

namespace hawser::detail {
namespace {

constexpr std::chrono::milliseconds stall_time{50};

}  // namespace

void Departures::add(Promise<> promise, const Until& until) noexcept {
    const bool waits = promise.pending() && link_.outbox().backlogged() &&
                       waiting_.size() < link_.settings().max_waiting && (!stalled() || time_to_look());
    if (waits) {
        try {
            Departure& departure = waiting_.spare(*this);
            departure.frame = link_.outbox().frames_opened();
            waiting_.push(departure, std::move(promise));
            departure.limit(until);
            link_.look_soon();
            return;
        } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it has been accepted all the same
        }
    }
    promise.complete({});
}

// Behind a stalled peer, a send waits for one turn of the loop every few milliseconds, to learn of new
// credits.
bool Departures::time_to_look() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    const timespec before = std::exchange(last_look_, now);
    return now.tv_nsec != before.tv_nsec || now.tv_sec != before.tv_sec;
}

void Departures::advance() {
    while (Departure* departure = waiting_.front()) {
        if (departure->frame > link_.outbox().data_frames_posted() && !stalled() && !link_.ended()) {
            watch_for_stall();
            return;
        }
        waiting_.finish(*departure, Result<>{});
    }
}

void Departures::watch_for_stall() {
    if (!stall_timer_.is_set()) {
        watched_at_ = link_.outbox().data_frames_posted();
        stall_timer_.set_after(stall_time);
    }
}

void Departures::on_stall_timer() {
    if (link_.outbox().backlogged()) {
        stalled_at_ = watched_at_;
    }
    link_.look_soon();
}

}  // namespace hawser::detail
