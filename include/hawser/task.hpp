// A coroutine that can co_await operations and other tasks.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include <hawser/export.hpp>

namespace hawser {

namespace detail {

struct TaskPromiseBase {
    struct Finish : std::suspend_always {
        template <class Promise>
        void await_suspend(std::coroutine_handle<Promise> self) const noexcept {
            const TaskPromiseBase& promise = self.promise();
            if (promise.on_finish != nullptr) {
                promise.on_finish(promise.waiter);
            }
        }
    };

    static std::suspend_always initial_suspend() noexcept { return {}; }
    static Finish final_suspend() noexcept { return {}; }
    void unhandled_exception() noexcept { exception = std::current_exception(); }

    void rethrow() const {
        if (exception) {
            std::rethrow_exception(exception);
        }
    }

    void (*on_finish)(void* waiter) = nullptr;
    void* waiter = nullptr;
    std::exception_ptr exception;
};

template <class T>
struct TaskPromise : TaskPromiseBase {
    void return_value(T returned) { value.emplace(std::move(returned)); }
    T take() { return rethrow(), std::move(*value); }

    std::optional<T> value;
};

template <>
struct TaskPromise<void> : TaskPromiseBase {
    void return_void() const noexcept {}
    void take() const { rethrow(); }
};

}  // namespace detail

// It starts when it is awaited, or given to Loop::spawn or Loop::run. Destroying it cancels what
// it is waiting for.
template <class T = void>
class [[nodiscard]] Task {
public:
    struct promise_type : detail::TaskPromise<T> {
        Task get_return_object() { return Task{std::coroutine_handle<promise_type>::from_promise(*this)}; }
    };

    Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
    Task& operator=(Task other) noexcept {
        std::swap(handle_, other.handle_);
        return *this;
    }
    ~Task() {
        if (handle_) {
            handle_.destroy();
        }
    }

    [[nodiscard]] bool await_ready() const noexcept { return handle_.done(); }

    // A task that never suspends returns here rather than resuming its waiter, so a loop of such
    // tasks needs no tail calls to keep the stack flat.
    bool await_suspend(std::coroutine_handle<> waiter) {
        handle_.resume();
        if (handle_.done()) {
            return false;
        }
        handle_.promise().waiter = waiter.address();
        handle_.promise().on_finish = [](void* address) {
            std::coroutine_handle<>::from_address(address).resume();
        };
        return true;
    }

    T await_resume() { return handle_.promise().take(); }

private:
    friend class Loop;
    explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

    std::coroutine_handle<promise_type> handle_;
};

}  // namespace hawser
