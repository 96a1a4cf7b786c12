// The CM's time-outs. A 5-bit value t stands for 4.096 us times 2 to the t.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "common/base/deadline.hpp"

namespace hawser::ibcmd {

using Time = base::Clock::time_point;
using Duration = std::chrono::milliseconds;

constexpr uint8_t longest_timeout = 31;

constexpr uint8_t clamp_timeout(unsigned timeout) {
    return static_cast<uint8_t>(std::min<unsigned>(timeout, longest_timeout));
}

// Rounded as Linux does it, so that both ends expect the same.
constexpr Duration duration_of(unsigned timeout) {
    return Duration{int64_t{1} << std::max(clamp_timeout(timeout) - 8, 0)};
}

// The adapter's ACK delay plus two packet lifetimes, in the same logarithmic unit.
constexpr uint8_t ack_timeout(unsigned ack_delay, unsigned packet_life) {
    const unsigned longer = std::max(ack_delay, packet_life + 1);
    const unsigned shorter = std::min(ack_delay, packet_life + 1);
    return clamp_timeout(longer - shorter <= 1 ? longer + 1 : longer);
}

}  // namespace hawser::ibcmd
