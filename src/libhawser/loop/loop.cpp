#include <hawser/loop.hpp>

#include "libhawser/errors/errors.hpp"
#include "libhawser/loop/background.hpp"
#include "libhawser/loop/promise.hpp"

namespace hawser {
namespace {

void refuse_inside_callback(const detail::Reactor& reactor) {
    if (reactor.in_user_job()) {
        throw Exception{detail::make_error(std::errc::resource_deadlock_would_occur, {Step::wait},
                                           "the loop was run from inside one of its own callbacks",
                                           "use spawn(), co_await or Operation::wait() there")};
    }
}

// Takes the reactor by value, since a callback may destroy the Loop.
template <class Done>
// NOLINTNEXTLINE(performance-unnecessary-value-param)
bool run_stoppably(std::shared_ptr<detail::Reactor> reactor, const Until& until, Done done) {
    refuse_inside_callback(*reactor);
    detail::Background& background = reactor->background();
    bool finished = false;  // not asked again afterwards, since another thread may post at any time
    reactor->run_until(
        [&finished, &done, &background, &running = *reactor] {
            return running.closed() || (finished = done(running)) || background.stop_requested();
        },
        until);
    background.clear_stop();
    return finished;
}

}  // namespace

Loop::Loop() : state_(detail::Reactor::create().value()) {}
Loop::Loop(std::shared_ptr<detail::Reactor> reactor) noexcept : state_(std::move(reactor)) {}
Loop::Loop(Loop&& other) noexcept = default;

Result<Loop> Loop::create() noexcept {
    return Loop{HAWSER_CHECK(detail::Reactor::create())};
}

Loop& Loop::operator=(Loop&& other) noexcept {
    const Loop old{std::exchange(state_, std::exchange(other.state_, nullptr))};
    return *this;
}

Loop::~Loop() {
    if (state_) {
        state_->close();
    }
}

void Loop::run(const Until& until) {
    run_stoppably(state_, until, [](detail::Reactor&) { return false; });
}

bool Loop::finish(const Until& until) {
    return run_stoppably(state_, until, [](detail::Reactor& reactor) {
        return reactor.operations().detached.empty() && !reactor.background().has_work();
    });
}

void Loop::run_coroutine(std::coroutine_handle<> coroutine) {
    detail::Reactor& reactor = *state_;
    refuse_inside_callback(reactor);
    const detail::Reactor::Driving driving{reactor};
    coroutine.resume();
    reactor.run_until([&] { return coroutine.done() || reactor.closed(); }, forever);
    if (!coroutine.done()) {
        throw Exception{detail::make_error(std::errc::operation_canceled, {Step::wait},
                                           "the loop was destroyed, or belongs to the parent process")};
    }
}

void Loop::spawn(Task<> task) {
    state_->background().spawn(task.handle_, task.handle_.promise());
    task.handle_ = nullptr;
}

int Loop::fd() {
    return state_->fd(true);
}

void Loop::process() {
    state_->process();
}

Operation<> Loop::sleep(const Until& until) {
    detail::Promise<> promise;
    Operation<> operation = promise.start(*state_, Step::wait);
    std::move(promise).succeed_at(until);
    return operation;
}

void Loop::spin_for(std::chrono::nanoseconds time) noexcept {
    state_->spin_for(time);
}

// These two keep the reactor: the loop's thread may destroy the Loop as soon as it sees their effect.
void Loop::post(Callback<void()> callback) {
    const std::shared_ptr<detail::Reactor> reactor = state_;
    reactor->background().post(std::move(callback));
}

void Loop::stop() noexcept {
    const std::shared_ptr<detail::Reactor> reactor = state_;
    reactor->background().request_stop();
}

}  // namespace hawser
