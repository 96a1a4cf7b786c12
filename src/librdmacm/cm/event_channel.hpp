// An open rdma_cm device: the queue of events for the ids that were created on it.
#pragma once

#include <rdma/rdma_cma.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "common/base/fd.hpp"
#include "librdmacm/cm/event.hpp"

namespace hawser::cm {

class Id;

// Ids share it, so one that outlives its closing gets errors instead of freed memory.
class EventChannel : public rdma_event_channel, public std::enable_shared_from_this<EventChannel> {
public:
    explicit EventChannel(base::Fd device);
    ~EventChannel();
    EventChannel(const EventChannel&) = delete;
    EventChannel& operator=(const EventChannel&) = delete;

    static base::Result<std::shared_ptr<EventChannel>> open();

    // Puts off the closing of the descriptor, at which the kernel destroys the ids that are still on it.
    struct LetGo {
        void operator()(EventChannel* channel) const { channel->let_go(); }
        std::shared_ptr<EventChannel> owner;
    };
    using Hold = std::unique_ptr<EventChannel, LetGo>;
    Hold hold();
    [[nodiscard]] int held_fd() const { return (holds_ & closed) != 0 ? -1 : fd; }

    // A C program holds a plain pointer, so between these two the channel owns itself. Taking it back closes
    // it.
    void lend();
    void take_back();

    // Blocks unless `fd` is non-blocking, and is then a cancellation point.
    base::Result<EventPtr> next_event();

private:
    friend class Id;

    void let_go();
    base::Status read(IdEvent& event);
    bool dispatch(IdEvent& event, bool wanted);
    void track_request(uint32_t handle, Id* id);  // NULL ends it
    void keep(Id& abandoned);                     // frees it with the channel

    base::Fd device_;
    Hold lent_;
    static constexpr unsigned closing = 1U << 30;
    static constexpr unsigned closed = 1U << 31;
    std::atomic<unsigned> holds_{0};  // their number, and one of those flags

    std::mutex mutex_;  // guards all below
    Id* abandoned_ = nullptr;
    // Early kernels could send an accepted id's events without the pointer that we gave them.
    std::unordered_map<uint32_t, Id*> requests_;
};

}  // namespace hawser::cm
