// A thread for blocking calls, so that a coroutine can wait for one while its loop runs.
#pragma once

#include <condition_variable>
#include <coroutine>
#include <functional>
#include <mutex>
#include <thread>

#include <hawser/loop.hpp>

#include "common/base/result.hpp"

namespace hawser::cli {

class Worker {
public:
    using Call = std::function<base::Result<size_t>()>;

    // `co_await worker` makes the call once more. Destruction waits for one in progress.
    Worker(Loop& loop, Call call) : loop_(loop), call_(std::move(call)) {}

    [[nodiscard]] static bool await_ready() { return false; }

    void await_suspend(std::coroutine_handle<> waiter) {
        const std::lock_guard lock{mutex_};
        waiter_ = waiter;
        wanted_.notify_one();
    }

    [[nodiscard]] base::Result<size_t> await_resume() const { return result_; }

private:
    void serve(const std::stop_token& stop) {
        std::unique_lock lock{mutex_};
        while (wanted_.wait(lock, stop, [this] { return waiter_ != nullptr; })) {
            const std::coroutine_handle<> waiter = std::exchange(waiter_, nullptr);
            lock.unlock();
            result_ = call_();
            loop_.post(waiter);
            lock.lock();
        }
    }

    Loop& loop_;
    Call call_;
    base::Result<size_t> result_{0U};
    std::mutex mutex_;
    std::condition_variable_any wanted_;
    std::coroutine_handle<> waiter_;  // guarded by mutex_
    std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

}  // namespace hawser::cli
