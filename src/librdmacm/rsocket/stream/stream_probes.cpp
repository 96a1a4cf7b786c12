// Finding out that a peer can no longer be reached. A card gives up on it by itself, but later than
// may be asked for, and Soft-RoCE never does.
#include <algorithm>

#include "librdmacm/rsocket/stream/stream_socket.hpp"

namespace hawser::rsocket {
namespace {

// As long as TCP retransmits by default.
constexpr std::chrono::seconds usual_send_limit{924};

std::chrono::milliseconds patience_of(const SocketOptions& options) {
    if (options.user_timeout_ms > 0) {
        return std::chrono::milliseconds{options.user_timeout_ms};
    }
    return options.keepalive != 0 ? options.keepalive_patience() : usual_send_limit;
}

base::Deadline next_keepalive(const SocketOptions& options) {
    return options.keepalive != 0 ? base::Deadline::after(options.keepalive_period())
                                  : base::Deadline::never();
}

base::Deadline next_repeat(const SocketOptions& options) {
    return base::Deadline::after(base::Clock::duration{patience_of(options)} / 4);
}

}  // namespace

void StreamSocket::restart_probes() {
    probe_limit_ = repeat_probe_at_ = base::Deadline::never();
    next_probe_ = live() ? next_keepalive(options_) : base::Deadline::never();
    ticket_.call_at(next_probe_);
    sends_need_probe_ = false;
    if (live() && !connection_->data_delivered()) {
        probe_behind_sends();
    }
}

// rdma-core can hold a probe up for as long as its program makes no call, so there it must be asked for.
void StreamSocket::probe_behind_sends() {
    const std::chrono::milliseconds asked{options_.user_timeout_ms};
    if (!std::exchange(sends_need_probe_, true) && (asked.count() > 0 || connection_->peer_says_goodbye())) {
        const std::chrono::milliseconds limit = asked.count() > 0 ? asked : usual_send_limit;
        next_probe_ = std::min(next_probe_, base::Deadline::after(limit / 8 + std::chrono::milliseconds{1}));
        ticket_.call_at(next_probe_);
    }
}

void StreamSocket::probe_now() {
    if (peer_gone_ || sent_disconnect_ || !connection_->probe_completed()) {
        return;
    }
    const bool limited =
        connection_->peer_says_goodbye() || options_.user_timeout_ms > 0 || options_.keepalive != 0;
    if (limited) {
        start_probe();
    } else {
        connection_->probe();
    }
}

void StreamSocket::start_probe() {
    probe_limit_ = base::Deadline::after(patience_of(options_));
    repeat_probe_at_ = next_repeat(options_);
    ticket_.call_at(repeat_probe_at_);
    connection_->probe();
}

void StreamSocket::run_probes() {
    if (connection_->probe_completed()) {
        probe_limit_ = repeat_probe_at_ = base::Deadline::never();
    } else if (probe_limit_.expired()) {
        break_off(ETIMEDOUT, "the peer does not answer");
        return;
    } else if (repeat_probe_at_.expired()) {
        repeat_probe_at_ = next_repeat(options_);
        connection_->repeat_probe();
    }
    if (!next_probe_.expired()) {
        return;
    }
    next_probe_ = next_keepalive(options_);
    const bool after_sends = std::exchange(sends_need_probe_, false);
    if (peer_gone_ || sent_disconnect_) {
        return;
    }
    if (probe_limit_.is_never()) {
        start_probe();
    } else if (after_sends) {
        probe_behind_sends();  // the one that is out went before them
    }
}

}  // namespace hawser::rsocket
