// Decides when small sends come so fast that merging them pays. Does no I/O.
#pragma once

#include <chrono>
#include <cstddef>

#include "base/deadline.hpp"

namespace hawser::rsocket {

class Burst {
public:
    static constexpr size_t small_send = 2048;
    static constexpr size_t merged_send = 16384;
    static constexpr std::chrono::microseconds longest_gap{50};

    // With TCP_NODELAY, only a send queue that has backed up this far is reason enough.
    static constexpr unsigned length_needed(bool no_delay) { return no_delay ? 16 : 3; }

    // For each small send that is about to be posted: should those after it wait until it completes?
    // `now` is a function, since most sends need not read the clock.
    template <class Now>
    bool leads(bool no_delay, Now now) {
        if (length_ >= 2 && now() - last_posted_ > longest_gap) {
            length_ = 0;
        }
        length_ = std::min(length_ + 1, length_needed(true));
        return length_ >= length_needed(no_delay);
    }

    template <class Now>
    void posted(Now now) {
        if (length_ >= 2) {
            last_posted_ = now();
        }
    }

    // The program has turned to something else.
    void end() { length_ = 0; }

private:
    unsigned length_ = 0;
    base::Clock::time_point last_posted_;
};

}  // namespace hawser::rsocket
