// Peers that RDMA lately failed to reach, so that the next connection goes straight to TCP.
#pragma once

#include <array>
#include <atomic>

#include "base/deadline.hpp"
#include "preload/address.hpp"

namespace hawser::preload {

class FailedPeers {
public:
    static constexpr std::chrono::seconds refusal_lasts{5};   // for that port
    static constexpr std::chrono::seconds silence_lasts{30};  // for the whole host
    static constexpr size_t capacity = 1024;                  // then the oldest is dropped

    // Shortages on this side say nothing about the peer, and are not kept.
    void remember(const Address& peer, int error, base::Clock::time_point now);

    // Why it failed, or 0.
    [[nodiscard]] int recall(const Address& peer, base::Clock::time_point now) const;

    // For when TCP is refused as well: that server is not up yet, and may have RDMA once it is.
    // Needs no lock.
    void forget_refusals() { ++era_; }

private:
    struct Failure {
        Address peer;
        base::Clock::time_point until;
        int error = 0;
        unsigned era = 0;
    };

    std::array<Failure, capacity> failures_{};
    size_t count_ = 0;
    std::atomic<unsigned> era_{0};
};

}  // namespace hawser::preload
