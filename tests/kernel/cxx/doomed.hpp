// Peers that are killed or stopped at a chosen moment.
#pragma once

#include <unistd.h>

#include <csignal>
#include <deque>
#include <functional>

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

// Returns the first failure. Four are in flight, so that the device is in the middle of one when the peer
// goes.
inline Result<> kill_during_writes(Child& peer, const std::function<Operation<>()>& write) {
    std::deque<Operation<>> writes;
    Result<> written;
    for (int count = 0; written; ++count) {
        while (writes.size() < 4) {
            writes.push_back(write());
        }
        if (count == 1) {
            peer.signal(SIGKILL);
        }
        written = writes.front().wait();
        writes.pop_front();
    }
    return written;
}

}  // namespace hawser::test
