// What an Operation and its Promise share. States are pooled, so steady traffic allocates nothing.
#pragma once

#include <optional>

#include <hawser/operation.hpp>

#include "libhawser/loop/reactor.hpp"

namespace hawser::detail {
class OperationPool;
}

namespace hawser::detail {

class OperationState : public Linked<> {
public:
    static constexpr size_t result_capacity = 128;
    using Interrupt = Callback<void(std::errc why)>;

    // Null when out of memory. It starts with two owners: the Operation and the Promise.
    static OperationState* create(Reactor& reactor, Step step) noexcept;
    OperationState(Reactor& reactor, OperationPool& pool);

    // What an Operation holds instead of a state that could not be made. Never dereferenced.
    static OperationState* out_of_memory() noexcept;

    [[nodiscard]] bool ready() const { return ready_; }

    // The Promise's side.
    void limit(const Until& until, Interrupt on_interrupt) noexcept;
    void* storage() { return storage_; }
    void finish(void (*destroy_result)(void*)) noexcept;
    void abandon() noexcept;

    // The Operation's side.
    bool drive(const Until& until);
    void* take_result() noexcept;
    [[nodiscard]] Error missing_result() const noexcept;
    void notify(Callback<void()> callback) noexcept;
    void detach(Callback<void()> callback) noexcept;
    void interrupt(std::errc why) noexcept;
    void release() noexcept;

private:
    struct RaiseStop {
        void operator()() const noexcept { signal->raise(); }
        Signal* signal;
    };

    void disarm() noexcept;
    void run_callback();
    void drop_owner() noexcept;

    Reactor& reactor_;
    OperationPool& pool_;
    std::shared_ptr<Reactor> keep_reactor_;
    Timer deadline_;
    Signal stop_signal_;
    std::optional<std::stop_callback<RaiseStop>> stop_callback_;
    Job callback_job_;
    Callback<void()> callback_;
    Interrupt on_interrupt_;
    void (*destroy_result_)(void*) = nullptr;  // null if it ended with no result but `why_`
    std::errc why_{};
    Step step_{};
    unsigned owners_ = 0;
    bool ready_ = false;
    bool taken_ = false;
    alignas(std::max_align_t) std::byte storage_[result_capacity];
};

}  // namespace hawser::detail

namespace hawser::detail {

class OperationPool {
public:
    ~OperationPool();

    [[nodiscard]] bool has_detached() const { return !detached_.empty(); }
    void drop_detached() noexcept;

private:
    friend class OperationState;

    List<OperationState> idle_;
    List<OperationState> detached_;
    size_t idle_count_ = 0;
};

}  // namespace hawser::detail
