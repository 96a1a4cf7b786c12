// A completion queue with a descriptor to sleep on.
#pragma once

#include <span>

#include "common/verbs/objects.hpp"

namespace hawser::verbs {

class Completions {
public:
    // Failed completions count as solicited.
    enum class WakeFor : uint8_t { nothing, solicited, any };

    static base::Result<Completions> create(ibv_context* device, uint32_t entries);

    [[nodiscard]] ibv_cq* queue() const { return queue_.get(); }
    [[nodiscard]] int fd() const { return channel_->fd; }

    // After arm(), the next such completion makes fd() readable; take_wake_up() undoes both.
    void arm(WakeFor which = WakeFor::any);
    void take_wake_up();
    [[nodiscard]] WakeFor armed() const { return armed_; }

    // After a failed arm() this fails once the queue is empty, so that nobody sleeps on it.
    base::Result<std::span<ibv_wc>> poll(std::span<ibv_wc> space);

private:
    Completions() = default;

    Owned<ibv_comp_channel> channel_;
    Owned<ibv_cq> queue_;
    WakeFor armed_ = WakeFor::nothing;  // or its wake-up is waiting to be taken
    bool cannot_wake_ = false;
};

}  // namespace hawser::verbs
