// The producing side of an Operation.
//
//     Promise<size_t> promise;
//     Operation<size_t> operation = promise.start(reactor, Step::receive);
//     promise.limit(until, [this](std::errc why) { unhook it; promise.complete(error of your choice); });
//
// Completing never runs the program's code: callbacks and coroutines follow from a user job.
#pragma once

#include "libhawser/access.hpp"
#include "libhawser/loop/operation_state.hpp"

namespace hawser::detail {

template <class T = void>
class Promise {
public:
    Promise() = default;
    Promise(Promise&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
    Promise& operator=(Promise&& other) noexcept {
        const Promise old{std::move(*this)};
        state_ = std::exchange(other.state_, nullptr);
        return *this;
    }

    // If it is still pending, the operation ends with operation_canceled.
    ~Promise() {
        if (state_ != nullptr) {
            state_->abandon();
        }
    }

    // Out of memory, this stays not pending and the operation reports it: check before doing the work.
    Operation<T> start(Reactor& reactor, Step step) noexcept {
        *this = Promise{};
        state_ = OperationState::create(reactor, step);
        return Access::make<Operation<T>>(state_ != nullptr ? state_ : OperationState::out_of_memory());
    }

    [[nodiscard]] bool pending() const { return state_ != nullptr && !state_->ready(); }

    // `on_interrupt` is called at most once, never from here: with timed_out at the deadline, or
    // operation_canceled on a stop request or when the Operation is cancelled or destroyed. When it
    // returns the work must have stopped. It may complete or destroy this promise; if it gives no
    // result, the operation ends with a plain error of that code.
    void limit(const Until& until, OperationState::Interrupt on_interrupt = {}) noexcept {
        if (pending()) {
            state_->limit(until, std::move(on_interrupt));
        }
    }

    // The same, for a promise that may move: `on_interrupt(why)` returns the Error to end with.
    template <class OnInterrupt>
    void limit_with(const Until& until, OnInterrupt on_interrupt) noexcept {
        limit(until, [state = state_, explain = std::move(on_interrupt)](std::errc why) mutable {
            store(*state, explain(why));
        });
    }

    // Succeeds at the deadline instead of failing.
    void succeed_at(const Until& until) && noexcept
        requires std::is_void_v<T>
    {
        if (OperationState* state = state_) {
            state->limit(until, [self = std::move(*this)](std::errc why) mutable {
                if (why == std::errc::timed_out) {
                    self.complete({});
                }
            });
        }
    }

    // Does nothing unless pending.
    void complete(Result<T> result) noexcept {
        if (pending()) {
            store(*state_, std::move(result));
            std::exchange(state_, nullptr)->abandon();
        }
    }

private:
    static void store(OperationState& state, Result<T>&& result) noexcept {
        static_assert(sizeof result <= OperationState::result_capacity);
        if (!state.ready()) {
            new (state.storage()) Result<T>(std::move(result));
            state.finish([](void* held) { static_cast<Result<T>*>(held)->~Result(); });
        }
    }

    OperationState* state_ = nullptr;
};

// An operation that is ready at once: no allocation once the pool is warm, no clock, no system call.
template <class T>
Operation<T> ready(Reactor& reactor, Result<T> result) noexcept {
    Promise<T> promise;
    Operation<T> operation = promise.start(reactor, Step::wait);
    promise.complete(std::move(result));
    return operation;
}

// For a handle that is empty or moved from, and so has no loop: fails with not_connected.
template <class T>
Operation<T> on_empty_handle() noexcept {
    return {};
}

}  // namespace hawser::detail
