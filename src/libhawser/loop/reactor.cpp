#include "libhawser/loop/reactor.hpp"

#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <atomic>
#include <optional>

#include "common/base/scope_exit.hpp"
#include "libhawser/errors/errors.hpp"
#include "libhawser/loop/background.hpp"
#include "libhawser/loop/operation_state.hpp"

namespace hawser::detail {
namespace {

// A busy loop looks at its descriptors only this often, to keep system calls off the data path.
constexpr unsigned turns_between_looks = 64;
constexpr unsigned spins_between_looks = 512;

// process() gives the foreign loop its turn after this much work.
constexpr unsigned rounds_in_process = 32;

// Sets a flag for a scope.
auto set_for_scope(bool& flag, bool value) {
    return base::ScopeExit{[&flag, before = std::exchange(flag, value)] { flag = before; }};
}

void clear_counter(const base::Fd& counter) {
    uint64_t count = 0;
    [[maybe_unused]] const ssize_t got = ::read(counter.get(), &count, sizeof count);
}

}  // namespace

Reactor::Reactor()
    : wake_watch_(*this, [this] { run_signals(); }),
      alarm_watch_(*this,
                   [this] {
                       clear_counter(alarm_);
                       alarm_time_ = Clock::time_point::max();
                   }),
      operations_(std::make_unique<OperationPool>()),
      background_(std::make_unique<Background>(*this)) {}

Reactor::~Reactor() {
    while (!services_.empty()) {
        services_.pop_back();
    }
}

Result<std::shared_ptr<Reactor>> Reactor::create() noexcept {
    return or_out_of_memory(Step::set_up, []() -> Result<std::shared_ptr<Reactor>> {
        auto reactor = std::make_shared<Reactor>();
        if (const base::Status opened = reactor->open(); !opened) {
            return call_error(opened.error(), {Step::set_up});
        }
        return reactor;
    });
}

base::Status Reactor::open() {
    epoll_ = HAWSER_TRY(base::Fd::adopt(::epoll_create1(EPOLL_CLOEXEC)));
    wake_ = HAWSER_TRY(base::Fd::adopt(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
    alarm_ = HAWSER_TRY(base::Fd::adopt(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)));
    HAWSER_TRY(wake_watch_.start(wake_.get()));
    return alarm_watch_.start(alarm_.get());
}

Reactor::Driving::Driving(Reactor& reactor) : reactor_(reactor.shared_from_this()) {
    ++reactor.driving_depth_;
}

Reactor::Driving::~Driving() {
    if (--reactor_->driving_depth_ == 0) {
        if (reactor_->closing_) {
            reactor_->drop_background_work();
        }
        reactor_->tell_foreign_loop();
    }
}

void Reactor::close() noexcept {
    closed_ = closing_ = true;
    if (driving_depth_ == 0) {
        drop_background_work();
    }
}

void Reactor::drop_background_work() noexcept {
    closing_ = false;
    background_->drop_all();
    operations_->drop_detached();
}

bool Reactor::run_until(Callback<bool()> done, const Until& until) {
    if (done()) {
        return true;
    }
    if (!can_drive()) {
        return false;
    }
    const Driving driving{*this};
    const std::stop_token& stop = until.stop_token();
    const std::stop_callback wake_on_stop{stop, [this] { wake(); }};
    const base::Deadline deadline{until.deadline()};
    while (!deadline.expired() && !stop.stop_requested()) {
        turn(deadline.when());
        if (done()) {
            return true;
        }
    }
    const auto dispatching = set_for_scope(dispatching_, true);
    wait_for_descriptors(0);
    run_due_work();
    return done();
}

void Reactor::turn(Clock::time_point limit) {
    const auto dispatching = set_for_scope(dispatching_, true);
    if (run_due_work()) {
        if (++turns_without_looking_ >= turns_between_looks) {
            wait_for_descriptors(0);
        }
        return;
    }
    if (!spin(std::min(limit, next_timer())) && !arm_pollers()) {
        // A poller may just have set a timer, to try again what failed.
        wait_for_descriptors(base::Deadline{std::min(limit, next_timer())}.poll_timeout());
    }
}

// An edge-triggered caller is told only of new work, so this ends with none left, or with a wake-up.
void Reactor::process() {
    if (!can_drive()) {
        return;
    }
    const Driving driving{*this};
    const auto dispatching = set_for_scope(dispatching_, true);
    base::ScopeExit come_back{[this] { wake(); }};
    wait_for_descriptors(0);
    for (unsigned round = 0; round < rounds_in_process; ++round) {
        if (!run_due_work() && !arm_pollers() && !wait_for_descriptors(0)) {
            come_back.dismiss();
            return;
        }
    }
}

bool Reactor::run_due_work() {
    bool worked = poll_pollers();
    worked |= run_jobs();
    worked |= run_timers();
    worked |= run_user_jobs();
    return worked;
}

bool Reactor::run_jobs() {
    if (jobs_.empty()) {
        return false;
    }
    List<Job> due;
    due.append(jobs_);
    while (Job* job = due.pop_front()) {
        job->body_();
    }
    return true;
}

bool Reactor::run_user_jobs() {
    if (user_jobs_.empty() || !may_run_user_jobs()) {
        return false;
    }
    List<Job> due;
    due.append(user_jobs_);
    const base::ScopeExit keep_the_rest{[&] {
        if (!due.empty()) {
            due.append(user_jobs_);
            user_jobs_.append(due);
        }
    }};
    const auto in_user_job = set_for_scope(in_user_job_, true);
    const auto dispatching = set_for_scope(dispatching_, false);
    while (!due.empty() && !closing_) {
        due.pop_front()->body_();
    }
    return true;
}

bool Reactor::run_timers() {
    if (timers_.earliest() == nullptr) {
        return false;
    }
    const Clock::time_point now = Clock::now();
    if (next_timer() > now) {
        return false;
    }
    // What arrived while the program was busy elsewhere must not be mistaken for silence.
    for (unsigned look = 0; look < rounds_in_process && wait_for_descriptors(0); ++look) {
        poll_pollers();
    }
    poll_pollers();
    run_jobs();
    while (next_timer() <= now) {
        auto& timer = static_cast<Timer&>(*timers_.earliest());
        timer.cancel();
        timer.body_();
    }
    return true;
}

void Reactor::run_signals() {
    clear_counter(wake_);
    foreign_loop_woken_ = false;
    std::unique_lock lock{signal_mutex_};
    List<Signal> raised;
    raised.append(signals_);
    while (Signal* signal = raised.pop_front()) {
        lock.unlock();
        signal->body_();
        lock.lock();
    }
}

void Reactor::poll_soon(Poller& poller) {
    if (!poller.linked()) {
        pollers_.push_back(poller);
        tell_foreign_loop();
    }
}

bool Reactor::poll_pollers() {
    List<Poller> due;
    due.append(pollers_);
    bool found = false;
    while (Poller* poller = due.front()) {
        pollers_.push_back(*poller);
        found |= poller->poll();
    }
    return found;
}

// Whether something turned up meanwhile.
bool Reactor::arm_pollers() {
    while (Poller* poller = pollers_.pop_front()) {
        poller->arm();
        if (poller->poll()) {
            return true;
        }
    }
    return false;
}

bool Reactor::spin(Clock::time_point limit) {
    if (spin_time_ <= Clock::duration::zero()) {
        return false;
    }
    std::optional<Clock::time_point> end;
    for (;;) {
        for (unsigned i = 0; i < spins_between_looks && !pollers_.empty(); ++i) {
            if (poll_pollers()) {
                return true;
            }
        }
        if (wait_for_descriptors(0)) {
            return true;
        }
        if (!end) {
            end = std::min(limit, base::Deadline::after(spin_time_).when());
        }
        if (Clock::now() >= *end) {
            return false;
        }
    }
}

bool Reactor::wait_for_descriptors(int timeout_ms) {
    turns_without_looking_ = 0;
    event_count_ = ::epoll_wait(epoll_.get(), events_.data(), static_cast<int>(events_.size()), timeout_ms);
    for (int i = 0; i < event_count_; ++i) {
        if (auto* watch = static_cast<Watch*>(events_[i].data.ptr)) {
            watch->body_();
        }
    }
    return std::exchange(event_count_, 0) > 0;
}

Clock::time_point Reactor::next_timer() const {
    return timers_.earliest() != nullptr ? timers_.earliest()->when : Clock::time_point::max();
}

int Reactor::fd() {
    has_foreign_loop_ = true;
    tell_foreign_loop();
    return epoll_.get();
}

void Reactor::tell_foreign_loop() {
    if (!has_foreign_loop_ || driving_depth_ != 0 || inherited()) {
        return;
    }
    if (!foreign_loop_woken_ && !(jobs_.empty() && user_jobs_.empty() && pollers_.empty())) {
        foreign_loop_woken_ = true;
        wake();
    }
    if (next_timer() < alarm_time_) {
        alarm_time_ = next_timer();
        const auto since_boot =
            std::max<std::chrono::nanoseconds>(alarm_time_.time_since_epoch(), std::chrono::nanoseconds{1});
        const auto seconds = std::chrono::floor<std::chrono::seconds>(since_boot);
        itimerspec setting{};
        setting.it_value.tv_sec = static_cast<time_t>(seconds.count());
        setting.it_value.tv_nsec = static_cast<long>((since_boot - seconds).count());
        ::timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
    }
}

void Reactor::wake() const {
    ::eventfd_write(wake_.get(), 1);
}

}  // namespace hawser::detail
