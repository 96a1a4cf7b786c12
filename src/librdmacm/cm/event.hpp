// An event as the program sees it. Destroying it acknowledges it.
#pragma once

#include <rdma/rdma_cma.h>
#include <rdma/rdma_cma_abi.h>

#include <memory>

#include "common/base/result.hpp"
#include "common/base/threads/event_count.hpp"

namespace hawser::cm {

class IdEvent : public rdma_cm_event {
public:
    IdEvent();
    ~IdEvent();
    IdEvent(const IdEvent&) = delete;
    IdEvent& operator=(const IdEvent&) = delete;

    static const char* name_of(unsigned type);

    // What a synchronous call returns when this is its event.
    [[nodiscard]] base::Status outcome() const;

    [[nodiscard]] bool is_advisory() const { return advisory_; }

private:
    friend class EventChannel;
    friend class Id;

    [[nodiscard]] bool was_filled() const;
    [[nodiscard]] bool is_timeout() const {
        return event == RDMA_CM_EVENT_UNREACHABLE && status == -ETIMEDOUT;
    }
    [[nodiscard]] uint64_t argument() const;
    void show_parameters(bool datagram);
    void fail_as(rdma_cm_event_type type, base::Status cause);

    void charge(base::EventCount& id_count, base::EventCount* group_count = nullptr);
    void settle();

    bool advisory_ = false;      // it ends no step, so a synchronous call goes on waiting
    ucma_abi_event_resp raw_{};  // also holds the private data
    base::EventCount* id_count_ = nullptr;
    base::EventCount* group_count_ = nullptr;
    unsigned generation_ = 0;       // of the process that was charged
    rdma_cm_id* holder_ = nullptr;  // the synchronous id whose `event` this is
};

using EventPtr = std::unique_ptr<IdEvent>;

}  // namespace hawser::cm
