// How long an operation may take: a deadline, a stop token, or both.
#pragma once

#include <chrono>
#include <stop_token>
#include <utility>

namespace hawser {

using Clock = std::chrono::steady_clock;

struct Forever {};
inline constexpr Forever forever{};

// Made from 3s, a time point, a token, {3s, token} or hawser::forever. A duration counts from the
// moment the Until is made, so one Until passed to several operations limits them together.
class Until {
public:
    Until(Forever /*unused*/, std::stop_token stop = {}) noexcept : stop_(std::move(stop)) {}
    Until(std::stop_token stop) noexcept : stop_(std::move(stop)) {}
    Until(Clock::time_point deadline, std::stop_token stop = {}) noexcept
        : deadline_(deadline), stop_(std::move(stop)) {}

    template <class Rep, class Period>
    Until(std::chrono::duration<Rep, Period> wait, std::stop_token stop = {}) noexcept
        : stop_(std::move(stop)) {
        // Compared as floating point, since hours::max() and the like overflow the clock.
        constexpr std::chrono::duration<double> century = std::chrono::years{100};
        if (wait <= wait.zero()) {
            deadline_ = Clock::time_point{};
        } else if (std::chrono::duration<double>{wait} < century) {
            deadline_ = Clock::now() + std::chrono::ceil<Clock::duration>(wait);
        }
    }

    [[nodiscard]] Clock::time_point deadline() const noexcept { return deadline_; }
    [[nodiscard]] bool has_deadline() const noexcept { return deadline_ != Clock::time_point::max(); }
    [[nodiscard]] const std::stop_token& stop_token() const noexcept { return stop_; }

private:
    Clock::time_point deadline_ = Clock::time_point::max();
    std::stop_token stop_;
};

}  // namespace hawser
