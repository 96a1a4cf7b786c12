// Something that has been started. Block for it, give it a callback, or co_await it.
#pragma once

#include <coroutine>
#include <utility>

#include <hawser/callback.hpp>
#include <hawser/result.hpp>
#include <hawser/until.hpp>

namespace hawser {

namespace detail {

class OperationState;
HAWSER_API bool is_ready(const OperationState* state) noexcept;
HAWSER_API void* result_of(OperationState* state) noexcept;  // null the second time
HAWSER_API Error missing_result(const OperationState* state) noexcept;
HAWSER_API bool drive(OperationState* state, const Until& until);
HAWSER_API void notify(OperationState* state, Callback<void()> callback);
HAWSER_API void detach(OperationState* state, Callback<void()> callback);
HAWSER_API void cancel(OperationState* state) noexcept;
HAWSER_API void release(OperationState* state) noexcept;

}  // namespace detail

// It advances whenever its loop is driven. Destroying it cancels it.
template <class T = void>
class [[nodiscard]] Operation {
public:
    Operation() = default;  // a place to move one into
    Operation(Operation&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
    Operation& operator=(Operation&& other) noexcept {
        detail::release(std::exchange(state_, std::exchange(other.state_, nullptr)));
        return *this;
    }
    ~Operation() { detail::release(state_); }

    [[nodiscard]] bool ready() const noexcept { return detail::is_ready(state_); }

    // Drives the loop until this is ready, and gives up the result, which can be taken once.
    Result<T> wait() {
        detail::drive(state_, forever);
        return take(state_);
    }

    // The same, but throws hawser::Exception on failure.
    T get() { return wait().value(); }

    // Drives the loop for a while. The operation goes on if this returns false.
    [[nodiscard]] bool ready_within(const Until& until) { return detail::drive(state_, until); }

    // Ends it now with operation_canceled, unless it is ready.
    void cancel() noexcept { detail::cancel(state_); }

    // Hands it to the loop, which will call `function(Result<T>)` once.
    template <class F>
        requires std::is_invocable_v<F&, Result<T>>
    void then(F function) && {
        Callback<void()> call{[state = state_, held = std::move(function)]() mutable { held(take(state)); }};
        detail::detach(std::exchange(state_, nullptr), std::move(call));
    }

    // The loop calls `callback()` once this is ready, unless this has been destroyed by then.
    void on_ready(Callback<void()> callback) & { detail::notify(state_, std::move(callback)); }

    [[nodiscard]] bool await_ready() const noexcept { return ready(); }
    void await_suspend(std::coroutine_handle<> waiter) noexcept { detail::notify(state_, waiter); }
    Result<T> await_resume() { return take(state_); }

private:
    friend struct detail::Access;
    friend class OperationRef;
    explicit Operation(detail::OperationState* state) : state_(state) {}

    static Result<T> take(detail::OperationState* state) {
        if (void* result = detail::result_of(state)) {
            return std::move(*static_cast<Result<T>*>(result));
        }
        return detail::missing_result(state);
    }

    detail::OperationState* state_ = nullptr;
};

// Names an operation of any type, for Loop::when_all and Loop::when_any.
class OperationRef {
public:
    template <class T>
    OperationRef(const Operation<T>& operation) noexcept : state_(operation.state_) {}
    template <class T>
    OperationRef(const Operation<T>&&) = delete;  // it would be cancelled at once

private:
    friend struct detail::Access;

    detail::OperationState* state_;
};

}  // namespace hawser
