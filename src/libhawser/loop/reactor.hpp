// The inside of a Loop: jobs, timers, descriptors and completion queues, served by one wait.
//
// Job, Timer, Watch and Signal withdraw themselves when destroyed, also from their own callback
// (which must then touch none of its captures). They don't keep the reactor alive: their owner
// holds a shared_ptr<Reactor>, declared before them. Only user jobs may throw.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <hawser/callback.hpp>
#include <hawser/result.hpp>
#include <hawser/until.hpp>

#include "common/base/fd.hpp"
#include "libhawser/loop/fork_guard.hpp"
#include "libhawser/loop/list.hpp"
#include "libhawser/loop/timer_heap.hpp"

namespace hawser::detail {

class Background;
class OperationPool;
class Reactor;

// Runs once for each schedule(), after the completions in hand and before the loop next sleeps.
class Job : public Linked<> {
public:
    // Only user jobs call the program's code. They are held while another is running, since that
    // one may be blocked in a wait; internal jobs go on.
    enum class Kind { internal, user };

    Job(Reactor& reactor, Callback<void()> body, Kind kind = Kind::internal)
        : reactor_(reactor), body_(std::move(body)), kind_(kind) {}

    void schedule();  // harmless if scheduled already
    void cancel() { unlink(); }
    [[nodiscard]] bool scheduled() const { return linked(); }

private:
    friend class Reactor;
    Reactor& reactor_;
    Callback<void()> body_;
    Kind kind_;
};

// Setting one makes no allocation and, unless it becomes the earliest under a foreign loop, no system call.
class Timer : private TimerHeap::Entry {
public:
    Timer(Reactor& reactor, Callback<void()> body) : reactor_(reactor), body_(std::move(body)) {}
    ~Timer() { cancel(); }
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;

    void set(Clock::time_point moment);  // replaces an earlier setting
    void set_after(Clock::duration wait) { set(base::Deadline::after(wait).when()); }
    void cancel();
    [[nodiscard]] bool is_set() const;

private:
    friend class Reactor;
    Reactor& reactor_;
    Callback<void()> body_;
};

// Calls back for as long as a descriptor is readable. Destroy it before closing the descriptor.
class Watch {
public:
    Watch(Reactor& reactor, Callback<void()> body) : reactor_(reactor), body_(std::move(body)) {}
    ~Watch() { stop(); }
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;

    base::Status start(int fd, uint32_t events = EPOLLIN);
    void stop();

private:
    friend class Reactor;
    Reactor& reactor_;
    Callback<void()> body_;
    int fd_ = -1;
};

// An internal job that any thread may schedule.
class Signal : public Linked<> {
public:
    Signal(Reactor& reactor, Callback<void()> body) : reactor_(reactor), body_(std::move(body)) {}
    ~Signal() { cancel(); }

    void raise();
    void cancel();

private:
    friend class Reactor;
    Reactor& reactor_;
    Callback<void()> body_;
};

// A source of work that is polled while it is busy, and wakes the loop through a Watch otherwise.
class Poller : public Linked<> {
public:
    virtual bool poll() = 0;  // whether it found work, in which case it may have been destroyed
    virtual void arm() = 0;   // asks to be woken; one more poll() follows

protected:
    ~Poller() = default;
};

class Reactor : public std::enable_shared_from_this<Reactor> {
public:
    static Result<std::shared_ptr<Reactor>> create() noexcept;
    Reactor();
    ~Reactor();

    // Marks a call that drives the loop. When the outermost ends, fd() is left telling the truth.
    class Driving {
    public:
        explicit Driving(Reactor& reactor);
        ~Driving();
        Driving(const Driving&) = delete;
        Driving& operator=(const Driving&) = delete;

    private:
        std::shared_ptr<Reactor> reactor_;
    };

    // Turns until `done()` or the limit, and returns `done()`. It looks once even if the limit is past.
    bool run_until(Callback<bool()> done, const Until& until);

    void process();  // never waits
    int fd();
    void poll_soon(Poller& poller);
    void spin_for(Clock::duration time) { spin_time_ = time; }
    [[nodiscard]] bool in_user_job() const { return in_user_job_; }
    [[nodiscard]] bool inherited() const { return fork_guard_.inherited(); }

    // The one T of this loop, made with T(Reactor&) at first use and destroyed with the reactor.
    // It must not hold a shared_ptr to the reactor. May throw bad_alloc.
    template <class T>
    T& service() {
        static const char key = 0;
        for (const auto& [its_key, instance] : services_) {
            if (its_key == &key) {
                return *static_cast<T*>(instance.get());
            }
        }
        auto made = std::make_shared<T>(*this);
        services_.emplace_back(&key, made);
        return *made;
    }

    [[nodiscard]] OperationPool& operations() { return *operations_; }
    [[nodiscard]] Background& background() { return *background_; }

    // The Loop is gone: its tasks and detached operations go too, once no callback is running.
    void close() noexcept;
    [[nodiscard]] bool closed() const { return closed_; }

    void wake() const;  // from any thread

private:
    friend class Job;
    friend class Timer;
    friend class Watch;
    friend class Signal;

    base::Status open();
    [[nodiscard]] bool can_drive() const { return !dispatching_ && !inherited(); }
    void turn(Clock::time_point limit);
    bool run_due_work();
    bool run_jobs();
    bool run_user_jobs();
    bool run_timers();
    void run_signals();
    bool poll_pollers();
    bool arm_pollers();
    bool spin(Clock::time_point limit);
    bool wait_for_descriptors(int timeout_ms);
    [[nodiscard]] bool may_run_user_jobs() const { return !in_user_job_ && !closing_; }
    [[nodiscard]] Clock::time_point next_timer() const;
    void tell_foreign_loop();
    void drop_background_work() noexcept;

    ForkGuard fork_guard_;
    base::Fd epoll_;
    base::Fd wake_;
    base::Fd alarm_;  // a timerfd, set only for a foreign loop
    Clock::time_point alarm_time_ = Clock::time_point::max();
    std::array<epoll_event, 16> events_{};
    int event_count_ = 0;

    List<Job> jobs_;
    List<Job> user_jobs_;
    List<Poller> pollers_;
    TimerHeap timers_;
    std::mutex signal_mutex_;
    List<Signal> signals_;  // guarded by signal_mutex_

    Clock::duration spin_time_{};
    unsigned driving_depth_ = 0;
    unsigned turns_without_looking_ = 0;
    bool dispatching_ = false;  // the library's own handlers are running, and can't be re-entered
    bool in_user_job_ = false;
    bool closed_ = false;
    bool closing_ = false;
    bool has_foreign_loop_ = false;
    bool foreign_loop_woken_ = false;

    Watch wake_watch_;
    Watch alarm_watch_;
    std::unique_ptr<OperationPool> operations_;
    std::unique_ptr<Background> background_;
    std::vector<std::pair<const void*, std::shared_ptr<void>>> services_;
};

}  // namespace hawser::detail
