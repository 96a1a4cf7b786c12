// An open rdma_cm device: the queue of events for the ids that were created on it.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/fd.hpp"
#include "cm/event.hpp"

namespace hawser::cm {

class Id;

// Ids share it, so one that outlives close() gets errors instead of freed memory.
class Channel : public rdma_event_channel, public std::enable_shared_from_this<Channel> {
public:
    explicit Channel(base::Fd device);

    static base::Result<std::shared_ptr<Channel>> open();

    // The kernel destroys the ids that are still on it.
    void close();

    // A C program holds a plain pointer, so between these two the channel owns itself.
    void lend() { lent_ = shared_from_this(); }
    void take_back();

    // Blocks unless `fd` is non-blocking, and is then a cancellation point.
    base::Result<EventPtr> next_event();

    [[nodiscard]] bool inherited() const;  // from the parent process

private:
    friend class Id;

    base::Status read(Event& event);
    bool dispatch(Event& event, bool wanted);
    void track_request(uint32_t handle, Id* id);  // NULL ends it

    base::Fd device_;
    unsigned generation_;
    std::shared_ptr<Channel> lent_;

    // Early kernels could send an accepted id's events without the pointer that we gave them.
    std::mutex requests_mutex_;
    std::unordered_map<uint32_t, Id*> requests_;
};

}  // namespace hawser::cm
