#include <hawser/event.hpp>

#include "libhawser/loop/shared_wait_queue.hpp"

namespace hawser {

Event::Event() : state_(std::make_shared<detail::SharedWaitQueue<void>>()) {}
Event::Event(const Event& other) noexcept = default;
Event& Event::operator=(const Event& other) noexcept = default;
Event::~Event() = default;

// A thread that this wakes may destroy the Event.
void Event::set() const noexcept {
    const auto queue = state_;
    queue->close({});
}

void Event::reset() const noexcept {
    state_->reopen();
}

bool Event::is_set() const noexcept {
    return state_->is_closed();
}

Operation<> Event::wait(Loop& loop, const Until& until) const {
    return state_->wait(*detail::Access::state(loop), Step::wait, until);
}

}  // namespace hawser
