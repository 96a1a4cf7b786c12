// What one thread can do to others that are moving data.
#pragma once

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <stop_token>
#include <thread>

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::test {

// Two threads each run `work`, which counts its steps and returns once the token has cancelled a wait.
// Meanwhile they are signalled, the process forks and `meddle` runs, over and over.
inline void disturb(
    const std::function<void(const std::stop_token&, std::atomic<int>& steps)>& work,
    const std::function<void()>& meddle = [] {}) {
    struct sigaction interrupt{};  // without SA_RESTART
    interrupt.sa_handler = [](int) {};
    assert_ok(sigaction(SIGUSR1, &interrupt, nullptr));
    std::atomic<int> steps[2] = {0, 0};
    const auto start = [&](int which) {
        return std::jthread{[&, which](const std::stop_token& stop) { work(stop, steps[which]); }};
    };
    std::jthread workers[] = {start(0), start(1)};
    for (int round = 0; round < 8; ++round) {
        const int before[] = {steps[0], steps[1]};
        const auto both_went_on = [&] {
            for (std::jthread& worker : workers) {
                assert_int_equal(pthread_kill(worker.native_handle(), SIGUSR1), 0);
            }
            return steps[0] > before[0] && steps[1] > before[1];
        };
        assert_true(eventually(both_went_on, std::chrono::seconds{30}));
        fork_a_helper();
        meddle();
    }
}

}  // namespace hawser::test
