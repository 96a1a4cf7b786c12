// Operations that wait in order for results, and results that wait for operations. Waiters are kept for
// reuse, so that steady traffic allocates nothing.
#pragma once

#include "libhawser/loop/promise.hpp"
#include "libhawser/loop/ring_buffer.hpp"

namespace hawser::detail {

// A device can't be made to give memory back except by breaking the link, so at a deadline it gets
// this much longer to finish what it has begun.
constexpr std::chrono::milliseconds device_grace{500};

struct NoWaiterState {};

// Each waiter has a State, which is left as it is between uses.
template <class T = void, class State = NoWaiterState>
class WaitQueue {
public:
    struct Waiter : Linked, State {
        // For an interruption. True for the first deadline or stop request: the operation then goes on for
        // device_grace.
        bool allow_grace() {
            if (!promise.may_extend() || std::exchange(overdue, true)) {
                return false;
            }
            promise.extend(device_grace);
            return true;
        }

        Promise<T> promise;
        bool overdue = false;
    };

    // This finishes the waiter, or allows it grace. Without one, the waiter fails with a plain error.
    using OnInterrupt = Callback<void(Waiter&, std::errc why)>;

    WaitQueue(Reactor& reactor, Step step, OnInterrupt on_interrupt = {})
        : reactor_(reactor), step_(step), on_interrupt_(std::move(on_interrupt)) {}
    ~WaitQueue() {
        idle_.append(waiting_);
        while (Waiter* waiter = idle_.pop_front()) {
            delete waiter;
        }
    }
    WaitQueue(const WaitQueue&) = delete;
    WaitQueue& operator=(const WaitQueue&) = delete;

    [[nodiscard]] bool empty() const { return size_ == 0; }
    [[nodiscard]] size_t size() const { return size_; }
    [[nodiscard]] Waiter* front() const { return waiting_.front(); }
    [[nodiscard]] Waiter* back() const { return waiting_.back(); }

    // The waiter that the next push() will add. May throw bad_alloc.
    Waiter& spare() {
        if (idle_.empty()) [[unlikely]] {
            idle_.push_back(*new Waiter);
        }
        return *idle_.back();
    }

    // Takes the promise, unless it throws bad_alloc.
    Waiter& push(Promise<T>& promise, const Until& until) {
        Waiter& waiter = spare();
        waiter.promise = std::move(promise);
        enter(waiter, until);
        return waiter;
    }

    // A short cut that starts an operation and adds it, for when both have their memory at hand.
    [[nodiscard]] bool can_start_at_once() const {
        return !idle_.empty() && reactor_.operations().idle != nullptr;
    }
    Operation<T> start(const Until& until) noexcept {
        Waiter& waiter = *idle_.back();
        Operation<T> operation = waiter.promise.start_at_once(reactor_, step_);
        enter(waiter, until);
        return operation;
    }

    // The outcome is a value, an Error or a Result.
    template <class Outcome = Result<T>>
    void finish(Waiter& waiter, Outcome&& outcome = {}) {
        idle_.push_back(waiter);
        --size_;
        waiter.promise.complete(std::forward<Outcome>(outcome));
    }

    // Takes the operation out of the queue. It keeps its deadline, at which it fails with a plain error.
    Promise<T> release(Waiter& waiter) {
        Promise<T> promise = std::move(waiter.promise);
        promise.forget_handler();
        finish(waiter, Error{std::errc::operation_canceled, step_});
        return promise;
    }

    template <class Outcome>
    void finish_all(const Outcome& outcome) {
        while (!empty()) {
            finish(*front(), outcome);
        }
    }

    // `visit` may finish the waiter that it is given.
    template <class Visit>
    void for_each(Visit&& visit) {
        for (size_t left = size_; left > 0; --left) {
            Waiter& waiter = *front();
            waiting_.push_back(waiter);
            visit(waiter);
        }
    }

    // An operation that takes the oldest unclaimed result, or else waits.
    Operation<T> wait(const Until& until, State state = {}) {
        return start_operation<T>(reactor_, step_, [&](Promise<T>& promise) -> Result<> {
            if (!unclaimed_.empty()) {
                promise.complete(*unclaimed_.pop());
            } else if (end_) {
                return *end_;
            } else {
                static_cast<State&>(push(promise, until)) = std::move(state);
            }
            return {};
        });
    }

    // Gives a result to the first waiter, or keeps it for wait(). May throw bad_alloc.
    void put(Result<T> result) {
        if (empty()) {
            unclaimed_.push(std::move(result));
        } else {
            finish(*front(), std::move(result));
        }
    }

    [[nodiscard]] size_t unclaimed() const { return unclaimed_.size(); }
    Result<T> take_unclaimed() { return *unclaimed_.pop(); }
    void drop_unclaimed() { unclaimed_.clear(); }

    // What wait() gives once the results have run out. The first such error stays.
    void close(const Error& why) {
        end_ = end_.value_or(why);
        finish_all(*end_);
    }

private:
    void enter(Waiter& waiter, const Until& until) {
        waiter.overdue = false;
        waiting_.push_back(waiter);
        ++size_;
        waiter.promise.limit(until, [this, &waiter](std::errc why) { interrupt(waiter, why); });
    }

    void interrupt(Waiter& waiter, std::errc why) {
        if (on_interrupt_) {
            on_interrupt_(waiter, why);
        } else {
            finish(waiter, interruption_error(why, {step_}));
        }
    }

    Reactor& reactor_;
    Step step_;
    size_t size_ = 0;
    List<Waiter> waiting_;
    List<Waiter> idle_;
    OnInterrupt on_interrupt_;
    RingBuffer<std::optional<Result<T>>> unclaimed_;
    std::optional<Error> end_;
};

}  // namespace hawser::detail
