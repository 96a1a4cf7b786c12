// One communication id.
#pragma once

#include <infiniband/cm.h>

#include <cstdint>
#include <memory>

#include "common/base/threads/event_count.hpp"

namespace hawser::ibcm {

// Shared between its device and the events that count against it.
struct CommId : ib_cm_id, std::enable_shared_from_this<CommId> {
    CommId() : ib_cm_id{} {}

    bool came_with_request = false;
    base::EventCount events;
    uint32_t events_delivered = 0;  // guarded by the device's mutex
};

}  // namespace hawser::ibcm
