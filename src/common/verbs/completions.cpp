#include "common/verbs/completions.hpp"

#include "common/base/fd.hpp"

namespace hawser::verbs {

base::Result<Completions> Completions::create(ibv_context* device, uint32_t entries) {
    Completions created;
    created.channel_ = HAWSER_TRY(verbs::create(ibv_create_comp_channel, device));
    HAWSER_TRY(base::set_nonblocking(created.fd()));
    created.queue_ = HAWSER_TRY(
        verbs::create(ibv_create_cq, device, static_cast<int>(entries), nullptr, created.channel_.get(), 0));
    return created;
}

void Completions::arm(WakeFor which) {
    if (armed_ < which) {
        cannot_wake_ = ibv_req_notify_cq(queue(), which == WakeFor::solicited ? 1 : 0) != 0;
        armed_ = cannot_wake_ ? armed_ : which;
    }
}

void Completions::take_wake_up() {
    ibv_cq* woken = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel_.get(), &woken, &context) == 0) {
        ibv_ack_cq_events(woken, 1);
        armed_ = WakeFor::nothing;
    }
}

base::Result<std::span<ibv_wc>> Completions::poll(std::span<ibv_wc> space) {
    const int count = ibv_poll_cq(queue(), static_cast<int>(space.size()), space.data());
    if (count < 0 || (count == 0 && cannot_wake_)) {
        return base::Errno{EIO};
    }
    return space.first(static_cast<size_t>(count));
}

}  // namespace hawser::verbs
