#include "librdmacm/cm/event_channel.hpp"

#include <sys/sdt.h>

#include "common/base/log.hpp"
#include "common/base/scope_exit.hpp"
#include "common/base/threads/cancellation.hpp"
#include "common/kernel/rdma_cm_commands.hpp"
#include "librdmacm/cm/id.hpp"
#include "librdmacm/cm/process.hpp"
#include "librdmacm/cm/round_trip.hpp"

namespace hawser::cm {

EventChannel::EventChannel(base::Fd device) : rdma_event_channel{device.get()}, device_(std::move(device)) {}

EventChannel::~EventChannel() {
    while (abandoned_ != nullptr) {
        delete std::exchange(abandoned_, abandoned_->next_abandoned_);
    }
}

base::Result<std::shared_ptr<EventChannel>> EventChannel::open() {
    return std::make_shared<EventChannel>(HAWSER_TRY(Process::get().open_channel()));
}

EventChannel::Hold EventChannel::hold() {
    ++holds_;
    return Hold{this, {shared_from_this()}};
}

void EventChannel::let_go() {
    if (unsigned left = --holds_; left == closing && holds_.compare_exchange_strong(left, closed)) {
        fd = -1;
        device_.reset();
    }
}

void EventChannel::lend() {
    lent_ = hold();
}

void EventChannel::take_back() {
    // A synchronous id's channel was never lent, and closes with its id.
    if (const Hold last = std::move(lent_)) {
        holds_ |= closing;
    }
}

void EventChannel::keep(Id& abandoned) {
    const std::lock_guard lock{mutex_};
    abandoned.next_abandoned_ = std::exchange(abandoned_, &abandoned);
}

base::Result<EventPtr> EventChannel::next_event() {
    // A blocked read keeps the kernel's ids alive, so they must stay within reach of rdma_destroy_id.
    const Hold reading = hold();
    for (;;) {
        auto event = std::make_unique<IdEvent>();  // first, so that a shortage of memory loses no event
        HAWSER_TRY(read(*event));
        if (dispatch(*event, true)) {
            if (event->event == RDMA_CM_EVENT_INTERNAL) {
                return base::Errno{EBADE};
            }
            const char* name = IdEvent::name_of(event->event);
            DTRACE_PROBE3(hawser, event, event->id, name, event->status);
            HAWSER_LOG(debug, "event %s for id %p, status %d", name, static_cast<void*>(event->id),
                       event->status);
            return event;
        }
    }
}

base::Status EventChannel::read(IdEvent& event) {
    // Cancellation can strike just after the kernel has counted an event, which must then be
    // acknowledged, or destroying its id would wait for ever.
    base::ScopeExit cancelled{[&] {
        if (event.was_filled()) {
            dispatch(event, false);
        }
    }};
    const base::CancelWindow window;
    const base::Status status =
        kernel::execute_into(fd, kernel::rdma_cm::GetEvent{}, &event.raw_, sizeof event.raw_);
    cancelled.dismiss();
    return status;
}

// The kernel has counted the event against its id, which keeps that id alive until we settle.
bool EventChannel::dispatch(IdEvent& event, bool wanted) {
    round_trip::arrive();
    const ucma_abi_event_resp& raw = event.raw_;
    void* target = reinterpret_cast<void*>(static_cast<uintptr_t>(raw.uid));
    if (raw.event == RDMA_CM_EVENT_MULTICAST_JOIN || raw.event == RDMA_CM_EVENT_MULTICAST_ERROR) {
        auto* group = static_cast<Group*>(target);
        return group->id->receive(event, group, wanted);
    }
    if (target == nullptr) {
        const std::lock_guard lock{mutex_};
        const auto found = requests_.find(raw.id);
        target = found != requests_.end() ? found->second : nullptr;
        wanted = wanted && raw.event == RDMA_CM_EVENT_ESTABLISHED;
    }
    return target != nullptr && static_cast<Id*>(target)->receive(event, nullptr, wanted);
}

void EventChannel::track_request(uint32_t handle, Id* id) {
    const std::lock_guard lock{mutex_};
    if (id != nullptr) {
        requests_[handle] = id;
    } else {
        requests_.erase(handle);
    }
}

}  // namespace hawser::cm
