// A moment on the monotonic clock after which a wait gives up.
#pragma once

#include <algorithm>
#include <chrono>
#include <climits>

namespace hawser::base {

using Clock = std::chrono::steady_clock;

class Deadline {
public:
    explicit constexpr Deadline(Clock::time_point when) : when_(when) {}

    static constexpr Deadline never() { return Deadline{Clock::time_point::max()}; }

    static Deadline after(Clock::duration wait) {
        const Clock::time_point now = Clock::now();
        return wait >= Clock::time_point::max() - now ? never() : Deadline{now + wait};
    }

    // As poll() reads its time-out: negative means no limit.
    static Deadline from_poll_timeout(int milliseconds) {
        return milliseconds < 0 ? never() : after(std::chrono::milliseconds{milliseconds});
    }

    [[nodiscard]] Clock::time_point when() const { return when_; }
    [[nodiscard]] bool is_never() const { return when_ == Clock::time_point::max(); }
    [[nodiscard]] bool expired() const { return !is_never() && Clock::now() >= when_; }

    [[nodiscard]] Clock::duration remaining() const {
        const Clock::time_point now = Clock::now();
        return when_ > now ? when_ - now : Clock::duration::zero();
    }

    // Rounded up, so that poll() never returns before the deadline.
    [[nodiscard]] int poll_timeout() const {
        if (is_never()) {
            return -1;
        }
        const long long left = std::chrono::ceil<std::chrono::milliseconds>(remaining()).count();
        return static_cast<int>(std::min<long long>(left, INT_MAX));
    }

    friend bool operator<(Deadline a, Deadline b) { return a.when_ < b.when_; }

private:
    Clock::time_point when_;
};

}  // namespace hawser::base
