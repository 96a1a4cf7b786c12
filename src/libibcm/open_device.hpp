// An open device: its ids, and the reading of their events.
#pragma once

#include <infiniband/cm.h>

#include <map>
#include <memory>
#include <mutex>

#include "common/base/deadline.hpp"
#include "libibcm/command_path.hpp"
#include "libibcm/ucm_event.hpp"
#include "libibcm/comm_id.hpp"

namespace hawser::ibcm {

class Device : public ib_cm_device {
public:
    Device(ibv_context* context, Endpoint endpoint);
    ~Device();
    Device(const Device&) = delete;
    Device& operator=(const Device&) = delete;

    [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }

    base::Result<Id*> create_id(void* context);

    // Waits until the id's events have been acknowledged.
    base::Status destroy_id(Id& id);

    // Both are cancellation points while they wait. Only the first heeds O_NONBLOCK.
    base::Result<Event*> next_event();
    base::Result<Event*> next_event(base::Deadline deadline);

private:
    using Ids = std::map<uint32_t, std::shared_ptr<Id>>;

    base::Result<Event*> take_waiting_event();
    void prepare_spare_id();
    Id& adopt_spare_id(uint32_t handle, void* context);

    const Endpoint endpoint_;

    // Held from seeing that an event waits until it is counted, and while an id is destroyed. So the
    // command for an event never blocks, and never names an id that isn't in ids_.
    std::mutex mutex_;
    Ids ids_;               // by handle; guarded by mutex_
    Ids::node_type spare_;  // made ahead, so that no id or event is lost for want of memory
};

}  // namespace hawser::ibcm
