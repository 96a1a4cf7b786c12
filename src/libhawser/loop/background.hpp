// What a Loop runs without anyone holding it: spawned tasks and posted callbacks.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include <hawser/task.hpp>

#include "libhawser/loop/reactor.hpp"

namespace hawser::detail {

class Background {
public:
    explicit Background(Reactor& reactor);
    ~Background() { drop_all(); }

    // Takes the coroutine, unless it throws.
    void spawn(std::coroutine_handle<> coroutine, TaskPromiseBase& promise);
    [[nodiscard]] bool has_work();
    void drop_all() noexcept;

    // From any thread.
    void post(Callback<void()> callback);
    void request_stop() noexcept;

    [[nodiscard]] bool stop_requested() const { return stop_requested_; }
    void clear_stop() { stop_requested_ = false; }

private:
    class Spawned;

    void run_posted();

    Reactor& reactor_;
    List<Spawned> tasks_;
    std::atomic<bool> stop_requested_{false};
    std::mutex mutex_;
    std::list<Callback<void()>> posted_;  // guarded by mutex_
    Job posted_job_;
    Signal posted_signal_;
};

}  // namespace hawser::detail
