// What an Operation and its Promise share. States are pooled, so steady traffic allocates nothing.
#pragma once

#include <optional>

#include <hawser/operation.hpp>

#include "libhawser/loop/reactor.hpp"

namespace hawser::detail {

class OperationState : public Linked {
public:
    static constexpr size_t result_capacity = 128;
    using Interrupt = Callback<void(std::errc why)>;

    // Null when out of memory. It starts with two owners: the Operation and the Promise.
    static OperationState* create(Reactor& reactor, Step step) noexcept {
        OperationLists& lists = reactor.operations();
        if (lists.idle.empty() && !add_idle(reactor)) [[unlikely]] {
            return nullptr;
        }
        OperationState* state = lists.idle.pop_front();
        --lists.idle_count;
        reactor.retain();
        state->step_ = step;
        state->owners_ = 2;
        state->stage_ = Stage::pending;
        return state;
    }

    // What an Operation holds instead of a state that could not be made. Never dereferenced.
    static OperationState* out_of_memory() noexcept { return reinterpret_cast<OperationState*>(1); }

    [[nodiscard]] bool ready() const { return stage_ != Stage::pending; }

    // The Promise's side. abandon() gives up its share.
    void limit(const Until& until, Interrupt&& on_interrupt) noexcept {
        limited_ = true;
        on_interrupt_ = std::move(on_interrupt);
        deadline_.set(until.deadline());
        if (until.stop_token().stop_possible()) {
            stop_callback_.emplace(until.stop_token(), RaiseStop{&stop_signal_});
        }
    }
    void forget_handler() noexcept { on_interrupt_ = {}; }
    void extend(Clock::duration time) noexcept { deadline_.set_after(time); }

    template <class T, class Outcome>
    void store(Outcome&& outcome) noexcept {
        static_assert(sizeof(Result<T>) <= result_capacity);
        new (storage_) Result<T>(std::forward<Outcome>(outcome));
        destroy_result_ = [](void* held) { static_cast<Result<T>*>(held)->~Result(); };
        end(Stage::has_result);
    }
    void abandon() noexcept;

    // For a state that has just been given its result, and so still has another owner.
    void leave_to_operation() noexcept { --owners_; }

    // The Operation's side.
    bool drive(const Until& until);
    void* take_result() noexcept;
    [[nodiscard]] Error missing_result() const noexcept;
    void notify(Callback<void()> callback) noexcept;
    void detach(Callback<void()> callback) noexcept;
    void interrupt(std::errc why) noexcept;
    void release() noexcept;

private:
    enum class Stage : uint8_t { pending, has_result, result_taken, interrupted };

    struct RaiseStop {
        void operator()() const noexcept { signal->raise(); }
        Signal* signal;
    };

    explicit OperationState(Reactor& reactor);
    static bool add_idle(Reactor& reactor) noexcept;

    void end(Stage stage) noexcept {
        stage_ = stage;
        if (limited_ || callback_) {
            on_ended();
        }
    }
    void on_ended() noexcept;
    void run_callback();
    void drop_owner() noexcept;

    Reactor& reactor_;
    void (*destroy_result_)(void*) = nullptr;
    std::errc why_ = std::errc::operation_canceled;  // of the interruption
    Step step_{};
    unsigned owners_ = 0;
    Stage stage_ = Stage::pending;
    bool limited_ = false;
    Timer deadline_;
    Signal stop_signal_;
    std::optional<std::stop_callback<RaiseStop>> stop_callback_;
    Job callback_job_;
    Callback<void()> callback_;
    Interrupt on_interrupt_;
    alignas(std::max_align_t) std::byte storage_[result_capacity];
};

}  // namespace hawser::detail
