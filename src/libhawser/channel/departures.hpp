// Decides when a send that has been copied counts as finished.
//
// It waits until its frame is posted, so that a program which then leaves the loop alone strands
// nothing. Only if the peer takes nothing for a while are sends left in the queue, as a socket would.
#pragma once

#include <ctime>

#include "libhawser/link/link.hpp"
#include "libhawser/loop/wait_queue.hpp"

namespace hawser::detail {

class Departures {
public:
    explicit Departures(Link& link)
        : link_(link), stall_timer_(link.reactor(), [this] { on_stall_timer(); }) {}

    // For the send that was last written to the outbox. It succeeds whatever happens.
    void add(Promise<> promise, const Until& until) noexcept;
    void advance();

private:
    struct Departure final : Waiter<void> {
        explicit Departure(Departures& its_owner) : Waiter(its_owner.link_.reactor()), owner(its_owner) {}
        void on_interrupt(std::errc /*why*/) override { owner.waiting_.finish(*this, Result<>{}); }

        Departures& owner;
        uint64_t frame = 0;
    };

    [[nodiscard]] bool stalled() const { return stalled_at_ == link_.outbox().data_frames_posted(); }
    bool time_to_look();
    void watch_for_stall();
    void on_stall_timer();

    Link& link_;
    WaitQueue<Departure> waiting_;
    uint64_t stalled_at_ = UINT64_MAX;  // these two are counts of frames posted
    uint64_t watched_at_ = 0;
    timespec last_look_{};
    Timer stall_timer_;
};

}  // namespace hawser::detail
