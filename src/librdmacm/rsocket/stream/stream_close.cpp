// Ending a stream. No wait here depends on the peer's program reading.
#include <algorithm>

#include "common/base/log.hpp"
#include "librdmacm/rsocket/poll/sleep.hpp"
#include "librdmacm/rsocket/stream/stream_socket.hpp"

namespace hawser::rsocket {
namespace {

// rclose waits for its data to be acknowledged, since the process may vanish next, and briefly for
// its last message, so that it can free everything. The service thread waits for the rest.
constexpr std::chrono::seconds close_wait_for_data{2};
constexpr std::chrono::milliseconds close_wait_for_ending{200};
constexpr std::chrono::seconds background_linger{30};

// rdma-core's polls show a disconnect as POLLHUP, unread data or not, and programs take that for a
// failure. So such a peer first gets only the end of the file, and this long to read up to it.
constexpr std::chrono::seconds time_to_read{1};

}  // namespace

base::Status StreamSocket::shutdown(int how) {
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR) {
        return base::Errno{EINVAL};
    }
    const Lock lock = HAWSER_TRY(enter());
    if (state_ == State::fresh || broken_) {
        return base::Errno{ENOTCONN};
    }
    if (state_ == State::listening) {
        if (how != SHUT_WR) {
            stop_listening();
        }
    } else if (state_ == State::connected || state_ == State::accepting) {
        shut_read_ = shut_read_ || how != SHUT_WR;
        shut_write_ = shut_write_ || how != SHUT_RD;
        send_ending();
        publish(made_progress);
    } else {
        fail_set_up(ECONNRESET);
    }
    return {};
}

void StreamSocket::send_ending() {
    if (!live() || !shut_write_ || sent_disconnect_ || peer_gone_) {
        return;
    }
    // A peer with no receive to spare holds up a message, but must not hold up news of the data.
    connection_->request_completion();
    if (read_ended() && may_disconnect()) {
        sent_disconnect_ = true;
        connection_->send_control(Control::disconnect);
    } else if (!std::exchange(sent_shutdown_, true)) {
        connection_->send_control(Control::shutdown);
    }
}

bool StreamSocket::may_disconnect() {
    if (connection_->peer_says_goodbye() || peer_finished_ || disconnect_at_.expired()) {
        return true;
    }
    disconnect_at_ = std::min(disconnect_at_, base::Deadline::after(time_to_read));
    ticket_.call_at(disconnect_at_);
    return false;
}

// On iWARP the peer hangs up when it has our last message.
bool StreamSocket::ending_delivered() const {
    return !live() || peer_gone_ || (traits_->completion_means_delivery && connection_->all_completed());
}

bool StreamSocket::finished() const {
    return !live() || peer_gone_ || (sent_disconnect_ && ending_delivered());
}

bool StreamSocket::delivered() const {
    return !live() || peer_gone_ || connection_->data_delivered();
}

void StreamSocket::await_delivery(Lock& lock, base::Deadline deadline) {
    while (!delivered()) {
        connection_->request_receipt();  // each time, since another thread may have sent more
        if (deadline.expired()) {
            return;
        }
        await_quietly(lock, deadline);
    }
}

// With no receipt to be had, the best sign that the peer has everything is that it has stopped giving
// credit for it.
void StreamSocket::await_silence(Lock& lock, base::Deadline deadline) {
    while (live() && !peer_gone_ && connection_->receipt_is_unobtainable() &&
           !std::min(deadline, silent_at_).expired()) {
        await_quietly(lock, std::min(deadline, silent_at_));
    }
}

void StreamSocket::restart_silence() {
    silent_at_ = base::Deadline::after(time_to_read);
}

void StreamSocket::close() {
    Lock lock{mutex_};
    mark_closed();
    if (state_ == State::listening) {
        stop_listening();
        return;
    }
    const base::Deadline handshake_end = base::Deadline::after(close_wait_for_ending);
    while (state_ == State::accepting && !handshake_end.expired()) {
        await_quietly(lock, handshake_end);
    }
    finish_closing(lock, start_closing());
}

// Returns how long to wait for the last message to arrive.
base::Deadline StreamSocket::start_closing() {
    refresh();
    if (live() && !peer_gone_ && !sent_disconnect_ && (abortive() || readable() > 0)) {
        connection_->send_control(Control::reset);
        disconnect_at_ = at_once;
    }
    shut_read_ = shut_write_ = true;
    send_ending();
    return base::Deadline::after(close_wait_for_ending);
}

void StreamSocket::finish_closing(Lock& lock, base::Deadline ending_limit) {
    if (const ::linger linger = options_.linger; !abortive()) {
        await_delivery(lock, base::Deadline::after(linger.l_onoff != 0 && linger.l_linger > 0
                                                       ? std::chrono::seconds{linger.l_linger}
                                                       : close_wait_for_data));
    }
    while (!ending_delivered() && !ending_limit.expired()) {
        await_quietly(lock, ending_limit);
    }
    if (abortive() || (state_ != State::accepting && finished())) {
        discard();
        return;
    }
    HAWSER_LOG(debug, "rsocket connection with %s lingers", peer_.text().c_str());
    give_up_at_ = base::Deadline::after(background_linger);
    ticket_.call_at(give_up_at_);
    lingering_ = shared_from_this();
    refresh();
}

void StreamSocket::take_leave() {
    if (live() && !peer_gone_ && !abortive()) {
        connection_->take_leave();
        publish();
    }
}

void StreamSocket::start_flush() {
    const Lock lock{mutex_};
    restart_silence();
    take_leave();
}

void StreamSocket::finish_flush(base::Deadline deadline) {
    Lock lock{mutex_};
    await_delivery(lock, deadline);
    if (!delivered()) {
        HAWSER_LOG(error, "%s has not acknowledged the last bytes sent to it", peer_.text().c_str());
    }
    await_silence(lock, deadline);
    // The end of the process is a disconnect too.
    while (!finished() && !disconnect_at_.is_never() && !std::min(deadline, disconnect_at_).expired()) {
        await_quietly(lock, std::min(deadline, disconnect_at_));
    }
}

void StreamSocket::stop_lingering() {
    const Lock lock{mutex_};
    if (lingering_) {
        discard();
    }
}

}  // namespace hawser::rsocket
