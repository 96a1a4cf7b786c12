// Waiting for all or any of several operations.
#include <hawser/loop.hpp>

#include "libhawser/loop/promise.hpp"

namespace hawser {
namespace {

using detail::OperationState;

// Its operation owns it.
template <class T>
struct SeveralWait {
    explicit SeveralWait(size_t count) : observers(std::make_unique<detail::OperationObserver[]>(count)) {}

    void on_ready(size_t index) {
        if constexpr (!std::is_void_v<T>) {
            promise.complete(index);
        } else if (--pending == 0) {
            promise.complete();
        }
    }

    detail::Promise<T> promise;
    std::unique_ptr<detail::OperationObserver[]> observers;
    size_t pending = 0;
};

template <class T>
Operation<T> wait_for_several(detail::Reactor& reactor, std::span<const OperationRef> operations,
                              const Until& until) {
    return detail::start_operation<T>(reactor, Step::wait, [&](detail::Promise<T>& promise) -> Result<> {
        auto wait = std::make_unique<SeveralWait<T>>(operations.size());
        for (size_t index = 0; index < operations.size(); ++index) {
            OperationState* state = detail::Access::state(operations[index]);
            if (!detail::is_ready(state)) {
                if (!state->belongs_to(reactor)) {
                    return detail::format_error(std::errc::invalid_argument, {Step::wait}, {},
                                                "operation %zu belongs to another loop", index);
                }
                ++wait->pending;
                wait->observers[index].on_ready = [self = wait.get(), index] { self->on_ready(index); };
                state->observe(wait->observers[index]);
            } else if constexpr (!std::is_void_v<T>) {
                if (state == OperationState::out_of_memory()) {  // which can't tell whether it has been taken
                    return Error{std::errc::not_enough_memory, Step::wait};
                }
                if (state != nullptr && !state->was_taken()) {
                    promise.complete(index);
                    return {};
                }
            }
        }
        if (wait->pending != 0) {
            detail::Promise<T>& kept = wait->promise = std::move(promise);
            kept.limit(until, [owned = std::move(wait)](std::errc) {});
        } else if constexpr (std::is_void_v<T>) {
            promise.complete();
        } else {
            return detail::make_error(std::errc::no_message_available, {Step::wait},
                                      "no operation is left to wait for");
        }
        return {};
    });
}

}  // namespace

Operation<> Loop::when_all(std::span<const OperationRef> operations, const Until& until) {
    return wait_for_several<void>(*state_, operations, until);
}

Operation<std::size_t> Loop::when_any(std::span<const OperationRef> operations, const Until& until) {
    return wait_for_several<std::size_t>(*state_, operations, until);
}

}  // namespace hawser
