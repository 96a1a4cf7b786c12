// The producing side of an Operation.
//
//     Promise<size_t> promise;
//     Operation<size_t> operation = promise.start(reactor, Step::receive);
//     promise.limit(until, [this](std::errc why) { unhook it; promise.complete(error of your choice); });
//
// Completing never runs the program's code: callbacks and coroutines follow from a user job.
#pragma once

#include <hawser/loop.hpp>

#include "libhawser/access.hpp"
#include "libhawser/errors/errors.hpp"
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

    // The same for a promise that is empty, when the loop has an idle state.
    Operation<T> start_at_once(Reactor& reactor, Step step) noexcept {
        return Access::make<Operation<T>>(state_ = OperationState::take_idle(reactor, step));
    }

    [[nodiscard]] bool pending() const { return state_ != nullptr && !state_->ready(); }

    // `on_interrupt` is never called from here. It gets timed_out at the deadline, or operation_canceled on
    // a stop request or when the Operation is cancelled or destroyed. When it returns the work must have
    // stopped, unless it has called extend(). It may complete or destroy this promise; if it gives no
    // result, the operation ends with a plain error of that code.
    template <class OnInterrupt = OperationState::Interrupt>
    void limit(const Until& until, OnInterrupt on_interrupt = {}) noexcept {
        if (pending()) {
            state_->limit(until, std::move(on_interrupt));
        }
    }

    // For on_interrupt, after a deadline or a stop request: the operation goes on, with a new deadline.
    [[nodiscard]] bool may_extend() const { return state_->may_extend(); }
    void extend(Clock::duration time) noexcept { state_->extend(time); }

    void forget_handler() noexcept { state_->forget_handler(); }

    // Like limit(), for a promise that may move: `on_interrupt(why)` returns the Error to end with.
    template <class OnInterrupt>
    void limit_with(const Until& until, OnInterrupt on_interrupt) noexcept {
        limit(until, [state = state_, explain = std::move(on_interrupt)](std::errc why) mutable {
            if (Error error = explain(why); !state->ready()) {
                state->template store<T>(std::move(error));
            }
        });
    }

    // Succeeds at the deadline instead of failing.
    void succeed_at(const Until& until) && noexcept
        requires std::is_void_v<T>
    {
        if (OperationState* state = state_) {
            state->limit(until, [self = std::move(*this)](std::errc why) mutable {
                if (why == std::errc::timed_out) {
                    self.complete();
                }
            });
        }
    }

    // Takes a value, an Error or a Result. Does nothing unless pending.
    template <class Outcome = Result<T>>
    void complete(Outcome&& outcome = {}) noexcept {
        if (pending()) {
            state_->store<T>(std::forward<Outcome>(outcome));
            std::exchange(state_, nullptr)->leave_to_operation();
        }
    }

private:
    OperationState* state_ = nullptr;
};

// An operation that is ready at once: no allocation once the pool is warm, no clock, no system call.
template <class T, class Outcome>
Operation<T> ready(Reactor& reactor, Outcome&& outcome) noexcept {
    Promise<T> promise;
    Operation<T> operation = promise.start(reactor, Step::wait);
    promise.complete(std::forward<Outcome>(outcome));
    return operation;
}

[[gnu::flatten]] inline Operation<> succeeded(Reactor& reactor) noexcept {
    OperationState* state = OperationState::create(reactor, Step::wait);
    if (state == nullptr) [[unlikely]] {
        return Access::make<Operation<>>(OperationState::out_of_memory());
    }
    state->store_success();
    return Access::make<Operation<>>(state);
}

// Runs begin(promise), which completes or keeps the promise, or else returns an error or throws bad_alloc.
template <class T, class Begin>
Operation<T> start_operation(Reactor& reactor, Step step, Begin&& begin) {
    Promise<T> promise;
    Operation<T> operation = promise.start(reactor, step);
    if (promise.pending()) {
        const Result<> begun = or_out_of_memory(step, [&]() -> Result<> { return begin(promise); });
        if (!begun) {
            promise.complete(begun.error());
        }
    }
    return operation;
}

// Of an operation that is ready. Unlike wait(), this may be called from the library's own jobs.
template <class T>
Result<T> take_result(Operation<T>& operation) {
    return operation.await_resume();
}

// For a handle that is empty or moved from, and so has no loop: fails with not_connected.
template <class T>
Operation<T> on_empty_handle() noexcept {
    return {};
}

// Starts an operation whose result is a Handle to the object that make(reactor) returns. That object has
// `on_settled`, which it calls once when it is ready or has failed, and give_up(why), which makes it fail.
template <class Handle, class Make>
Operation<Handle> start_handle(Loop& loop, Step step, const Until& until, Make&& make) {
    const std::shared_ptr<Reactor>& reactor = Access::state(loop);
    if (!reactor) {
        return on_empty_handle<Handle>();
    }
    return start_operation<Handle>(*reactor, step, [&](Promise<Handle>& promise) -> Result<> {
        auto state = HAWSER_CHECK(make(reactor));
        auto& waited_for = *state;
        promise.limit(until, [&waited_for](std::errc why) { waited_for.give_up(why); });
        waited_for.on_settled = [kept = std::move(promise),
                                 state = std::move(state)](const Result<>& outcome) mutable {
            if (outcome) {
                kept.complete(Access::make<Handle>(std::move(state)));
            } else {
                kept.complete(outcome.error());
            }
        };
        return {};
    });
}

}  // namespace hawser::detail
