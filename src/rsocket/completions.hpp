// A completion queue with a descriptor to sleep on.
#pragma once

#include <span>

#include "rsocket/private_fd.hpp"
#include "verbs/objects.hpp"

namespace hawser::rsocket {

class Completions {
public:
    static base::Result<Completions> create(ibv_context* device, uint32_t entries);

    [[nodiscard]] ibv_cq* queue() const { return queue_.get(); }
    [[nodiscard]] int fd() const { return channel_->fd; }

    // After arm(), the next completion makes fd() readable; take_wake_up() undoes both.
    void arm();
    void take_wake_up();

    // After a failed arm() this fails once the queue is empty, so that nobody sleeps on it.
    base::Result<std::span<ibv_wc>> poll(std::span<ibv_wc> space);

private:
    Completions() = default;

    verbs::Owned<ibv_comp_channel> channel_;
    CloseOnFork channel_mark_;
    verbs::Owned<ibv_cq> queue_;
    bool armed_ = false;  // or its wake-up is waiting to be taken
    bool cannot_wake_ = false;
};

}  // namespace hawser::rsocket
