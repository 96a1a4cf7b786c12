// What the C entry points share.
#pragma once

#include "common/base/c_edge.hpp"
#include "libibcm/open_device.hpp"

namespace hawser::ibcm {

// Runs the body at the C edge, if none of the pointers is null.
template <class Body, class... Pointer>
int enter(Body body, const Pointer*... required) {
    return base::to_c(base::guarded([&]() -> base::Status {
        if (!((required != nullptr) && ...)) {
            return base::Errno{EINVAL};
        }
        return body();
    }));
}

inline OpenDevice& device_of(const ib_cm_id* id) {
    return *static_cast<OpenDevice*>(id->device);
}

// Executes a command about this id.
template <class Command>
auto execute_for(const ib_cm_id* id, Command command) -> decltype(device_of(id).endpoint().execute(command)) {
    const CommandPath& endpoint = device_of(id).endpoint();
    HAWSER_TRY(endpoint.check_process());
    command.id = id->handle;
    return endpoint.execute(command);
}

}  // namespace hawser::ibcm
