#include "libibcm/open_device.hpp"

#include "common/base/log.hpp"
#include "common/base/threads/cancellation.hpp"
#include "common/base/threads/leave_to_parent.hpp"
#include "libibcm/wait.hpp"

namespace hawser::ibcm {

OpenDevice::OpenDevice(ibv_context* context, CommandPath endpoint)
    : ib_cm_device{context, endpoint.fd()}, endpoint_(std::move(endpoint)) {}

OpenDevice::~OpenDevice() {
    if (!endpoint_.check_process()) {
        base::leave_to_parent(ids_);
        base::leave_to_parent(spare_);
    }
}

void OpenDevice::prepare_spare_id() {
    if (spare_.empty()) {
        Ids one{{0, std::make_shared<CommId>()}};
        spare_ = one.extract(one.begin());
    }
}

CommId& OpenDevice::adopt_spare_id(uint32_t handle, void* context) {
    CommId& id = *spare_.mapped();
    id.context = context;
    id.device = this;
    id.handle = spare_.key() = handle;
    spare_ = ids_.insert(std::move(spare_)).node;
    return id;
}

base::Result<CommId*> OpenDevice::create_id(void* context) {
    HAWSER_TRY(endpoint_.check_process());
    const std::lock_guard lock{mutex_};
    prepare_spare_id();
    const ucm::CreateId command{{.uid = ucm::address_of(spare_.mapped().get())}};
    return &adopt_spare_id(HAWSER_TRY(endpoint_.execute(command)).id, context);
}

base::Status OpenDevice::destroy_id(CommId& id) {
    HAWSER_TRY(endpoint_.check_process());
    std::unique_lock lock{mutex_};
    const auto reply = endpoint_.execute(ucm::DestroyId{{.id = id.handle}});
    if (!reply && !endpoint_.lost()) {
        return base::Errno{reply.error()};
    }
    const uint32_t reported = reply ? reply->events_reported : id.events_delivered;
    const Ids::node_type keep_alive = ids_.extract(id.handle);
    lock.unlock();
    id.events.wait_for(reported, "ib_cm_destroy_id", event_name);
    return {};
}

base::Result<UcmEvent*> OpenDevice::next_event() {
    HAWSER_TRY(endpoint_.check_process());
    for (;;) {
        HAWSER_TRY(endpoint_.await_event());
        const auto event = take_waiting_event();
        if (event.error() != EAGAIN) {  // otherwise another thread was first
            return event;
        }
    }
}

base::Result<UcmEvent*> OpenDevice::next_event(base::Deadline deadline) {
    HAWSER_TRY(endpoint_.check_process());
    for (;;) {
        {
            const base::CancelWindow window;
            HAWSER_TRY(await_readable(endpoint_.fd(), deadline));
        }
        const auto event = take_waiting_event();
        if (event.error() != EAGAIN) {
            return event;
        }
    }
}

base::Result<UcmEvent*> OpenDevice::take_waiting_event() {
    auto event = std::make_unique<UcmEvent>();
    const std::lock_guard lock{mutex_};
    prepare_spare_id();
    HAWSER_TRY(expect_readable(endpoint_.fd()));
    ib_ucm_event_resp reply = HAWSER_TRY(endpoint_.execute(event->command()));
    HAWSER_LOG(debug, "event %s for id %u", event_name(reply.event), reply.id);

    if (reply.event == IB_CM_REQ_RECEIVED || reply.event == IB_CM_SIDR_REQ_RECEIVED) {
        CommId& listener = *static_cast<CommId*>(ucm::pointer_at(reply.uid));
        CommId& id = adopt_spare_id(reply.id, listener.context);
        id.came_with_request = true;
        event->deliver(reply, id, listener.shared_from_this());
        return event.release();
    }
    // By handle, because an id that came with a request has no uid until it sends a REP.
    const auto found = ids_.find(reply.id);
    if (found == ids_.end()) {
        return base::Errno{EPROTO};
    }
    event->deliver(reply, *found->second, found->second);
    return event.release();
}

}  // namespace hawser::ibcm
