// The entry points for devices, ids and events.
#include <infiniband/cm.h>

#include <memory>

#include "libibcm/conversions.hpp"
#include "libibcm/ibcm_entry.hpp"

using namespace hawser;
using namespace hawser::ibcm;

namespace {

base::Status store_states(uint32_t state, uint32_t lap_state, ib_cm_state* state_out,
                          ib_cm_lap_state* lap_state_out) {
    if (state_out != nullptr) {
        set_number(*state_out, state);
    }
    if (lap_state_out != nullptr) {
        set_number(*lap_state_out, lap_state);
    }
    return {};
}

}  // namespace

HAWSER_EXPORT ib_cm_device* ib_cm_open_device(ibv_context* device_context) {
    return base::to_c(base::guarded([&]() -> base::Result<ib_cm_device*> {
        if (device_context == nullptr) {
            return base::Errno{EINVAL};
        }
        CommandPath endpoint = HAWSER_TRY(CommandPath::open(device_context->device->name));
        return new OpenDevice{device_context, std::move(endpoint)};
    }));
}

HAWSER_EXPORT void ib_cm_close_device(ib_cm_device* device) {
    delete static_cast<OpenDevice*>(device);
}

HAWSER_EXPORT int ib_cm_create_id(ib_cm_device* device, ib_cm_id** cm_id, void* context) {
    const auto body = [&]() -> base::Status {
        *cm_id = HAWSER_TRY(static_cast<OpenDevice*>(device)->create_id(context));
        return {};
    };
    return enter(body, device, cm_id);
}

HAWSER_EXPORT int ib_cm_destroy_id(ib_cm_id* cm_id) {
    return enter([&] { return device_of(cm_id).destroy_id(*static_cast<CommId*>(cm_id)); }, cm_id);
}

HAWSER_EXPORT int ib_cm_attr_id(ib_cm_id* cm_id, ib_cm_attr_param* param) {
    const auto body = [&]() -> base::Status {
        const auto reply = HAWSER_TRY(execute_for(cm_id, ucm::AttrId{}));
        *param = {reply.service_id, reply.service_mask, reply.local_id, reply.remote_id};
        return {};
    };
    return enter(body, cm_id, param);
}

HAWSER_EXPORT int ib_cm_query_state(ib_cm_id* cm_id, ib_cm_state* state, ib_cm_lap_state* lap_state) {
    const auto body = [&]() -> base::Status {
        if (!device_of(cm_id).endpoint().is_service()) {
            return base::Errno{EOPNOTSUPP};
        }
        const auto reply = HAWSER_TRY(execute_for(cm_id, ucm::QueryState{}));
        return store_states(reply.state, reply.lap_state, state, lap_state);
    };
    return enter(body, cm_id);
}

HAWSER_EXPORT int ib_cm_listen(ib_cm_id* cm_id, __be64 service_id, __be64 service_mask) {
    const auto body = [&]() -> base::Status {
        // A request names its listener only by the uid, which such an id may lack.
        if (static_cast<CommId*>(cm_id)->came_with_request) {
            return base::Errno{EINVAL};
        }
        return execute_for(cm_id, ucm::Listen{{service_id, service_mask}});
    };
    return enter(body, cm_id);
}

HAWSER_EXPORT int ib_cm_notify(ib_cm_id* cm_id, ibv_event_type event) {
    const auto body = [&]() -> base::Status {
        if (device_of(cm_id).endpoint().has_notify()) {
            return execute_for(cm_id, ucm::Notify{{.event = number_of(event)}});
        }
        if (number_of(event) != IBV_EVENT_COMM_EST) {
            return base::Errno{EINVAL};
        }
        return execute_for(cm_id, ucm::Establish{});
    };
    return enter(body, cm_id);
}

HAWSER_EXPORT int ib_cm_init_qp_attr(ib_cm_id* cm_id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
    const auto body = [&]() -> base::Status {
        const uint32_t target = number_of(qp_attr->qp_state);
        ib_uverbs_qp_attr reply = HAWSER_TRY(execute_for(cm_id, ucm::InitQpAttr{{.qp_state = target}}));
        ibv_copy_qp_attr_from_kern(qp_attr, &reply);
        set_number(qp_attr->qp_state, target);
        *qp_attr_mask = static_cast<int>(reply.qp_attr_mask);
        return {};
    };
    return enter(body, cm_id, qp_attr, qp_attr_mask);
}

HAWSER_EXPORT int ib_cm_get_event(ib_cm_device* device, ib_cm_event** event) {
    const auto body = [&]() -> base::Status {
        *event = HAWSER_TRY(static_cast<OpenDevice*>(device)->next_event());
        return {};
    };
    return enter(body, device, event);
}

HAWSER_EXPORT int ib_cm_get_event_timed(ib_cm_device* device, int timeout_ms, ib_cm_event** event) {
    const auto body = [&]() -> base::Status {
        *event = HAWSER_TRY(
            static_cast<OpenDevice*>(device)->next_event(base::Deadline::from_poll_timeout(timeout_ms)));
        return {};
    };
    return enter(body, device, event);
}

HAWSER_EXPORT int ib_cm_event_state(ib_cm_event* event, ib_cm_state* state, ib_cm_lap_state* lap_state) {
    const auto body = [&]() -> base::Status {
        const auto& details = static_cast<UcmEvent*>(event)->details();
        if (!details) {
            return base::Errno{EOPNOTSUPP};
        }
        return store_states(details->state, details->lap_state, state, lap_state);
    };
    return enter(body, event);
}

HAWSER_EXPORT int ib_cm_ack_event(ib_cm_event* event) {
    const auto body = [&]() -> base::Status {
        const std::unique_ptr<UcmEvent> owned{static_cast<UcmEvent*>(event)};
        owned->acknowledge();
        return {};
    };
    return enter(body, event);
}
