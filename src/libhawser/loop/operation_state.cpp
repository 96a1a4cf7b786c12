#include "libhawser/loop/operation_state.hpp"

#include "common/base/scope_exit.hpp"
#include "libhawser/errors/errors.hpp"

namespace hawser::detail {

OperationPool::~OperationPool() {
    while (OperationState* state = idle_.pop_front()) {
        delete state;
    }
}

void OperationPool::drop_detached() noexcept {
    while (OperationState* state = detached_.pop_front()) {
        state->release();
    }
}

}  // namespace hawser::detail

namespace hawser::detail {
namespace {

// A burst of operations gives back what it took beyond this.
constexpr size_t most_idle_states = 1024;

bool is_real(const OperationState* state) {
    return state != nullptr && state != OperationState::out_of_memory();
}

}  // namespace

OperationState::OperationState(Reactor& reactor, OperationPool& pool)
    : reactor_(reactor),
      pool_(pool),
      deadline_(reactor, [this] { interrupt(std::errc::timed_out); }),
      stop_signal_(reactor, [this] { interrupt(std::errc::operation_canceled); }),
      callback_job_(reactor, [this] { run_callback(); }, Job::Kind::user) {}

OperationState* OperationState::out_of_memory() noexcept {
    static std::max_align_t place;
    return reinterpret_cast<OperationState*>(&place);
}

OperationState* OperationState::create(Reactor& reactor, Step step) noexcept {
    OperationPool& pool = reactor.operations();
    OperationState* state = pool.idle_.pop_front();
    if (state != nullptr) {
        --pool.idle_count_;
    } else if (state = new (std::nothrow) OperationState{reactor, pool}; state == nullptr) {
        return nullptr;
    }
    state->keep_reactor_ = reactor.shared_from_this();
    state->why_ = std::errc::operation_canceled;
    state->step_ = step;
    state->owners_ = 2;
    state->ready_ = state->taken_ = false;
    return state;
}

void OperationState::limit(const Until& until, Interrupt on_interrupt) noexcept {
    on_interrupt_ = std::move(on_interrupt);
    deadline_.set(until.deadline());
    if (until.stop_token().stop_possible()) {
        stop_callback_.emplace(until.stop_token(), RaiseStop{&stop_signal_});
    }
}

void OperationState::disarm() noexcept {
    deadline_.cancel();
    if (stop_callback_) {
        stop_callback_.reset();
        stop_signal_.cancel();
    }
}

void OperationState::finish(void (*destroy_result)(void*)) noexcept {
    destroy_result_ = destroy_result;
    ready_ = true;
    disarm();
    if (callback_) {
        callback_job_.schedule();
    }
}

void OperationState::abandon() noexcept {
    if (!ready_) {
        finish(nullptr);
    }
    drop_owner();
}

void OperationState::interrupt(std::errc why) noexcept {
    if (ready_) {
        return;
    }
    why_ = why;
    ++owners_;
    if (Interrupt handler = std::move(on_interrupt_)) {
        handler(why);
    }
    abandon();
}

bool OperationState::drive(const Until& until) {
    if (ready_) {
        return true;
    }
    // A callback may destroy the Operation that is being waited for.
    ++owners_;
    const base::ScopeExit let_go{[this] { drop_owner(); }};
    return reactor_.run_until([this] { return ready_; }, until);
}

void* OperationState::take_result() noexcept {
    return destroy_result_ != nullptr && !std::exchange(taken_, true) ? storage_ : nullptr;
}

Error OperationState::missing_result() const noexcept {
    if (taken_) {
        return make_error(std::errc::invalid_argument, {step_}, "its result has been taken already");
    }
    if (ready_) {
        return interruption_error(why_, {step_});
    }
    if (reactor_.inherited()) {
        return inherited_error(step_);
    }
    return make_error(std::errc::resource_deadlock_would_occur, {step_}, "a hook in Options can't wait",
                      "keep the Operation, and wait for it once connected");
}

void OperationState::notify(Callback<void()> callback) noexcept {
    callback_ = std::move(callback);
    if (ready_ && callback_) {
        callback_job_.schedule();
    }
}

void OperationState::detach(Callback<void()> callback) noexcept {
    if (reactor_.closed()) {
        release();
        return;
    }
    pool_.detached_.push_back(*this);
    notify(std::move(callback));
}

void OperationState::run_callback() {
    const bool detached = linked();
    unlink();
    const base::ScopeExit finish_with_it{[this, detached] {
        if (detached) {
            release();
        }
    }};
    if (Callback<void()> callback = std::move(callback_)) {
        callback();
    }
}

void OperationState::release() noexcept {
    const Callback<void()> unwanted = std::move(callback_);
    callback_job_.cancel();
    interrupt(std::errc::operation_canceled);
    if (auto* destroy_result = std::exchange(destroy_result_, nullptr)) {
        destroy_result(storage_);
    }
    // The handler may own the Promise, which owns this.
    on_interrupt_ = {};
    drop_owner();
}

void OperationState::drop_owner() noexcept {
    if (--owners_ != 0) {
        return;
    }
    const std::shared_ptr<Reactor> reactor = std::move(keep_reactor_);
    if (pool_.idle_count_ < most_idle_states) {
        ++pool_.idle_count_;
        pool_.idle_.push_back(*this);
    } else {
        delete this;
    }
}

bool is_ready(const OperationState* state) noexcept {
    return !is_real(state) || state->ready();
}

void* result_of(OperationState* state) noexcept {
    return is_real(state) ? state->take_result() : nullptr;
}

Error missing_result(const OperationState* state) noexcept {
    if (state == nullptr) {
        return make_error(std::errc::not_connected, {Step::wait}, "the object is empty, or was moved from");
    }
    return is_real(state) ? state->missing_result() : Error{std::errc::not_enough_memory, Step::wait};
}

bool drive(OperationState* state, const Until& until) {
    return !is_real(state) || state->drive(until);
}

// Without a state there is no loop to call from, and the result is known: these two call at once.
void notify(OperationState* state, Callback<void()> callback) {
    if (is_real(state)) {
        state->notify(std::move(callback));
    } else if (callback) {
        callback();
    }
}

void detach(OperationState* state, Callback<void()> callback) {
    if (is_real(state)) {
        state->detach(std::move(callback));
    } else {
        callback();
    }
}

void cancel(OperationState* state) noexcept {
    if (is_real(state)) {
        state->interrupt(std::errc::operation_canceled);
    }
}

void release(OperationState* state) noexcept {
    if (is_real(state)) {
        state->release();
    }
}

}  // namespace hawser::detail
