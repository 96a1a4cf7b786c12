// An open device: its ids, and the reading of their events.
#pragma once

#include <infiniband/cm.h>

#include <map>
#include <memory>
#include <mutex>

#include "common/base/deadline.hpp"
#include "libibcm/comm_id.hpp"
#include "libibcm/command_path.hpp"
#include "libibcm/ucm_event.hpp"

namespace hawser::ibcm {

class OpenDevice : public ib_cm_device {
public:
    OpenDevice(ibv_context* context, CommandPath endpoint);
    ~OpenDevice();
    OpenDevice(const OpenDevice&) = delete;
    OpenDevice& operator=(const OpenDevice&) = delete;

    [[nodiscard]] const CommandPath& endpoint() const { return endpoint_; }

    base::Result<CommId*> create_id(void* context);

    // Waits until the id's events have been acknowledged.
    base::Status destroy_id(CommId& id);

    // Both are cancellation points while they wait. Only the first heeds O_NONBLOCK.
    base::Result<UcmEvent*> next_event();
    base::Result<UcmEvent*> next_event(base::Deadline deadline);

private:
    using Ids = std::map<uint32_t, std::shared_ptr<CommId>>;

    base::Result<UcmEvent*> take_waiting_event();
    void prepare_spare_id();
    CommId& adopt_spare_id(uint32_t handle, void* context);

    const CommandPath endpoint_;

    // Held from seeing that an event waits until it is counted, and while an id is destroyed. So the
    // command for an event never blocks, and never names an id that isn't in ids_.
    std::mutex mutex_;
    Ids ids_;               // by handle; guarded by mutex_
    Ids::node_type spare_;  // made ahead, so that no id or event is lost for want of memory
};

}  // namespace hawser::ibcm
