// The event loop: one wait for completions, connection events, peer death, device removal and timers.
//
// Threads: one thread at a time uses a loop and everything made on it. Other threads may call
// post() and stop(), and request a stop on a token.
// Callbacks: they run only inside a call that drives the loop, and may destroy anything, their own
// object and the Loop included. A callback may block; other callbacks are held until it returns.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include <hawser/operation.hpp>
#include <hawser/task.hpp>

namespace hawser {

namespace detail {
class Reactor;
}

class HAWSER_API Loop {
public:
    Loop();  // throws hawser::Exception when out of descriptors or memory
    static Result<Loop> create() noexcept;

    Loop(Loop&& other) noexcept;
    Loop& operator=(Loop&& other) noexcept;

    // Destroys spawned tasks, and cancels operations given to then() without calling back. Objects
    // made on the loop stay usable through blocking calls.
    ~Loop();

    // Drives the loop until stop() is called or the limit is reached.
    void run(const Until& until = forever);

    // Drives it until every spawned task and every then() has finished; false if stopped first.
    bool finish(const Until& until = forever);

    // Drives it until the task returns. Not for use inside a callback or another task.
    template <class T>
    T run(Task<T> task) {
        run_coroutine(task.handle_);
        return task.handle_.promise().take();
    }

    // Runs a task in the background. An exception that leaves it comes out of the driving call.
    void spawn(Task<> task);

    // For another event loop: call process() whenever fd() is readable. It covers timers too, and
    // suits level- and edge-triggered polling. process() never waits.
    [[nodiscard]] int fd();
    void process();

    // Succeeds at the deadline; a stop request ends it with operation_canceled.
    Operation<> sleep(const Until& until);

    // Each waits for operations of this loop to be ready, however they end, and takes no result from them.
    // They go on if the wait is given up. when_any gives the index of one whose result has not been taken. It
    // passes over those that are empty, or were started on an empty handle.
    Operation<> when_all(std::span<const OperationRef> operations, const Until& until);
    Operation<std::size_t> when_any(std::span<const OperationRef> operations, const Until& until);

    template <class... T>
    Operation<> when_all(std::tuple<Operation<T>&...> operations, const Until& until) {  // from std::tie
        return when_all(refs_to(operations), until);
    }
    template <class... T>
    Operation<std::size_t> when_any(std::tuple<Operation<T>&...> operations, const Until& until) {
        return when_any(refs_to(operations), until);
    }

    template <class T>
    Operation<> when_all(const std::vector<Operation<T>>& operations, const Until& until) {
        return when_all(std::vector<OperationRef>(operations.begin(), operations.end()), until);
    }
    template <class T>
    Operation<std::size_t> when_any(const std::vector<Operation<T>>& operations, const Until& until) {
        return when_any(std::vector<OperationRef>(operations.begin(), operations.end()), until);
    }

    // Polls for this long after the last completion before sleeping. The default is zero.
    void spin_for(std::chrono::nanoseconds time) noexcept;

    // Safe from any thread.
    void post(Callback<void()> callback);
    void stop() noexcept;  // ends the current run() or finish(), or else the next

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit Loop(std::shared_ptr<detail::Reactor> reactor) noexcept;
    void run_coroutine(std::coroutine_handle<> coroutine);

    template <class... T>
    static std::array<OperationRef, sizeof...(T)> refs_to(std::tuple<Operation<T>&...> operations) {
        return std::apply([](const auto&... each) { return std::array{OperationRef{each}...}; }, operations);
    }

    std::shared_ptr<detail::Reactor> state_;
};

}  // namespace hawser
