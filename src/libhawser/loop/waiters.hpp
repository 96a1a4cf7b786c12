// Operations that wait in line, and that a deadline or a cancellation simply ends.
#pragma once

#include "libhawser/errors/errors.hpp"
#include "libhawser/loop/promise.hpp"
#include "libhawser/loop/ring_buffer.hpp"

namespace hawser::detail {

struct NoExtra {};

template <class T, class Extra = NoExtra>
class Waiters {
public:
    struct Waiter {
        Promise<T> promise;
        [[no_unique_address]] Extra extra;
    };

    // `on_interrupt(why)` returns the Error for a waiter that gives up.
    template <class OnInterrupt>
    Operation<T> add(Reactor& reactor, Step step, const Until& until, OnInterrupt on_interrupt,
                     Extra extra = {}) {
        if (line_.full()) {
            drop_finished();
        }
        try {
            line_.make_room();
        } catch (const std::bad_alloc&) {
            return ready<T>(reactor, Error{std::errc::not_enough_memory, step});
        }
        Promise<T>& promise = line_.push({{}, std::move(extra)}).promise;
        Operation<T> operation = promise.start(reactor, step);
        promise.limit_with(until, std::move(on_interrupt));
        return operation;
    }

    [[nodiscard]] bool any() {
        while (!line_.empty() && !line_[0].promise.pending()) {
            line_.pop();
        }
        return !line_.empty();
    }

    Waiter pop() { return line_.pop(); }  // only after any()

    void fail_all(const Error& error) {
        while (any()) {
            pop().promise.complete(error);
        }
    }

private:
    void drop_finished() {
        for (size_t left = line_.size(); left > 0; --left) {
            if (Waiter waiter = line_.pop(); waiter.promise.pending()) {
                line_.push(std::move(waiter));
            }
        }
    }

    RingBuffer<Waiter> line_;
};

}  // namespace hawser::detail
