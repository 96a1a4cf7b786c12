// Decides when small sends come so fast that merging them pays. Does no I/O.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <utility>

#include "base/deadline.hpp"

namespace hawser::rsocket {

// Each `now` is a function, since a lone send need not read the clock.
class Burst {
public:
    static constexpr size_t small_send = 2048;
    static constexpr size_t merged_send = 16384;
    static constexpr std::chrono::microseconds longest_gap{50};

    static constexpr unsigned length_needed(bool no_delay) { return no_delay ? 16 : 3; }

    // For a small send that is about to be posted: should those after it wait until it completes?
    template <class Now>
    bool leads(bool no_delay, Now now) {
        if (length_ > 0 && !goes_on(no_delay, now) && length_ > 1) {
            length_ = 0;
        }
        length_ = std::min(length_ + 1, length_needed(true));
        return length_ >= length_needed(no_delay);
    }

    // That send has been posted.
    template <class Now>
    void posted(Now now) {
        if (length_ > 1) {
            const base::Clock::time_point started = last_step_;
            resumed(now);
            posting_time_ = last_step_ - started;
        }
    }

    // Has this send come hard upon the last? With TCP_NODELAY it must have come sooner than the device
    // takes one, so that the sends are backing up.
    template <class Now>
    bool goes_on(bool no_delay, Now now) {
        const base::Clock::time_point before = last_step_;
        resumed(now);
        const auto gap = last_step_ - before;
        return std::exchange(excused_, false) || (gap <= longest_gap && (!no_delay || gap < posting_time_));
    }

    // The time until now went on posting, and was no pause of the program's.
    template <class Now>
    void resumed(Now now) {
        last_step_ = now();
    }

    // The next send may be late only because it had to wait for the socket's lock.
    void excuse_one_gap() { excused_ = true; }

    // The program has turned to something else.
    void end() {
        length_ = 0;
        excused_ = false;
    }

private:
    unsigned length_ = 0;
    bool excused_ = false;
    base::Clock::time_point last_step_;
    base::Clock::duration posting_time_{};
};

}  // namespace hawser::rsocket
