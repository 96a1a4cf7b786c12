// A peer that kills or stops itself after a given number of steps.
#pragma once

#include <unistd.h>

#include <csignal>

#include <hawser/loop.hpp>

#include "support/guest.hpp"

namespace hawser::test {

// Long enough for an answer from a peer that is still running.
constexpr std::chrono::milliseconds brief_wait{400};

// A step of the peer's is a wait of its own, or one look at its loop during it.
class Doomed {
public:
    Doomed(int steps, int signal) : steps_(steps), signal_(signal) {}

    template <class T>
    T finish(Operation<T> operation) {
        step();
        if (!operation.ready()) {
            (void)operation.ready_within(std::chrono::seconds{0});
            step();
        }
        Result<T> result = operation.wait();
        if (!result) {
            _exit(0);  // the other end's deadline came first
        }
        return std::move(result).value();
    }

    Loop loop;

private:
    void step() {
        if (steps_-- == 0) {
            let_a_reply_arrive();
            raise(signal_);
        }
    }

    int steps_;
    int signal_;
};

}  // namespace hawser::test
