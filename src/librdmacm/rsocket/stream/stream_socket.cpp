// A stream's state: what it reports to polls, and how events and completions change it.
#include "librdmacm/rsocket/stream/stream_socket.hpp"

#include <algorithm>

#include "common/base/c_edge.hpp"
#include "common/base/log.hpp"
#include "librdmacm/rsocket/poll/sleep.hpp"

namespace hawser::rsocket {
namespace {

constexpr uint32_t can_read = POLLIN | POLLRDNORM;
constexpr uint32_t can_write = POLLOUT | POLLWRNORM;

// On iWARP the connecting side must speak first, but rdma-core's does so only in its program's next call.
constexpr std::chrono::milliseconds wait_for_first_word{500};

}  // namespace

base::Result<std::shared_ptr<StreamSocket>> StreamSocket::find(int fd) {
    auto stream = std::dynamic_pointer_cast<StreamSocket>(HAWSER_TRY(Socket::find(fd)));
    if (!stream) {
        return base::Errno{EOPNOTSUPP};
    }
    return stream;
}

base::Result<SocketAddress> StreamSocket::local_address() {
    const Lock lock = HAWSER_TRY(enter());
    return local_.as_seen_by(family());
}

base::Result<SocketAddress> StreamSocket::peer_address() {
    const Lock lock = HAWSER_TRY(enter());
    if ((state_ != State::connected && state_ != State::accepting) || broken_) {
        return base::Errno{ENOTCONN};
    }
    return peer_.as_seen_by(family());
}

base::Errno StreamSocket::take_error(int otherwise) {
    const int error = std::exchange(error_, 0);
    publish();
    return {error != 0 ? error : otherwise};
}

// More than this may never gather, since a peer that polls before it sends waits for ample room.
size_t StreamSocket::sure_capacity() const {
    return options_.sizes.receive_buffer / 4;
}

size_t StreamSocket::low_water() const {
    return std::min<size_t>(options_.receive_low_water, sure_capacity());
}

uint32_t StreamSocket::events() const {
    const uint32_t failed = error_ != 0 ? POLLERR : 0;
    switch (state_) {
        case State::fresh:
            return can_write | POLLHUP | failed | (connect_unreported_ ? can_read | POLLRDHUP : 0);
        case State::listening:
            return has_connection() ? can_read : 0;
        case State::connected:
            return connected_events() | failed;
        default:
            return 0;
    }
}

uint32_t StreamSocket::connected_events() const {
    uint32_t holding = 0;
    if (read_ended()) {
        holding |= can_read | POLLRDHUP;
    } else if (readable() >= low_water()) {
        holding |= can_read;
    }
    if (shut_write_ || peer_gone_ || !linked_ || connection_->amply_writable()) {
        holding |= can_write;
    }
    if (broken_ || (read_ended() && shut_write_)) {
        holding |= POLLHUP;
    }
    return holding;
}

int StreamSocket::wake_fd() const {
    return live() ? connection_->completions().fd() : -1;
}

void StreamSocket::arm() {
    if (live()) {
        connection_->completions().arm();
    }
}

void StreamSocket::take_wake_up() {
    if (live()) {
        connection_->completions().take_wake_up();
    }
}

bool StreamSocket::urgent() const {
    return live() && (connection_->muted() || lingering_);
}

uint32_t StreamSocket::progress() {
    if (!live()) {
        return 0;
    }
    const uint32_t edges = connection_->progress();
    if (edges != 0 && !silent_at_.is_never()) {
        restart_silence();
    }
    judge_link();
    if (lingering_ && finished()) {
        discard();
    }
    return live() ? edges : edges | made_progress;  // the caller may be about to sleep until the end
}

void StreamSocket::judge_link() {
    using Stage = StreamProtocol::PeerStage;
    const Stage stage = connection_->peer_stage();
    const ibv_wc_status failure = connection_->failure();
    if (const char* violation = connection_->violation()) {
        break_off(ECONNRESET, violation);
        return;
    }
    if (stage == Stage::reset) {
        break_off(ECONNRESET, nullptr);
        return;
    }
    peer_finished_ = peer_finished_ || stage != Stage::open;
    peer_gone_ = peer_gone_ || stage == Stage::disconnected;
    // Where a completion proves no delivery, a peer that closes waits for us to hang up.
    if (failure == IBV_WC_SUCCESS && (traits_->completion_means_delivery || !peer_gone_)) {
        return;
    }
    const bool peer_hung_up = !traits_->disconnects_by_message && failure == IBV_WC_WR_FLUSH_ERR;
    if (peer_gone_ || sent_disconnect_ || peer_hung_up) {
        lose_peer();
    } else {
        break_off(failure == IBV_WC_RETRY_EXC_ERR ? ETIMEDOUT : ECONNRESET, ibv_wc_status_str(failure));
    }
}

// rdma_cm disconnects alike for a peer that is done and for one that gave up with bytes unsent.
void StreamSocket::lose_peer() {
    if (!read_ended() && !connection_->input_is_whole()) {
        break_off(ECONNRESET, "the peer went away without closing");
        return;
    }
    peer_finished_ = peer_gone_ = true;
    drop_id();
}

void StreamSocket::break_off(int error, const char* why) {
    if (why != nullptr) {
        HAWSER_LOG(error, "rsocket connection with %s ended: %s", peer_.text().c_str(), why);
    }
    error_ = error;
    broken_ = true;
    drop_id();
}

// Gives up all that the kernel holds for this socket. Bytes that have arrived can still be read.
void StreamSocket::drop_id() {
    linked_ = false;
    publish(made_progress);  // so that the watchers let go of the wake descriptor first
    if (const auto unanswered = std::move(iwarp_request_)) {
        remains_->id = std::move(id_);
        remains_->connection = std::move(connection_);
        unanswered->abandon();
    }
    if (connection_) {
        connection_->drop_link();
    }
    id_.reset();
    leave_service();
    give_up_at_ = push_at_ = unmute_at_ = disconnect_at_ = next_probe_ = repeat_probe_at_ = probe_limit_ =
        base::Deadline::never();
    lingering_.reset();
}

void StreamSocket::discard() {
    drop_id();
    connection_.reset();
}

void StreamSocket::on_cm_event(ServiceEvent& event) {
    Lock lock{mutex_};
    if (!ticket_.owns(event)) {
        return;
    }
    handle(event);
    lock.unlock();
    report_to_listener();
}

void StreamSocket::on_wake() {
    Socket::on_wake();
    report_to_listener();
}

void StreamSocket::on_timer() {
    Socket::on_timer();
    report_to_listener();
}

void StreamSocket::handle(ServiceEvent& event) {
    if (event.type == RDMA_CM_EVENT_TIMEWAIT_EXIT) {
        return;
    }
    if (event.advisory) {
        if (state_ == State::listening) {
            failover_.start_checks(weak_from_this());
        } else if (live()) {
            probe_now();  // the path may well still work
        }
        return;
    }
    switch (state_) {
        case State::fresh:
        case State::listening:
            if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
                on_request(event);
            } else if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
                error_ = ENODEV;
                stop_listening();
            }
            break;
        case State::requested:
        case State::accepting:
            // A quick peer's goodbye can overtake the last step of the handshake.
            if (state_ == State::accepting &&
                (event.type == RDMA_CM_EVENT_ESTABLISHED || event.type == RDMA_CM_EVENT_DISCONNECTED)) {
                establish();
                handle_while_connected(event);
            } else {
                fail_set_up(ECONNRESET);
            }
            break;
        case State::connected:
            handle_while_connected(event);
            break;
        default:
            if (const base::Status advanced =
                    base::guarded([&] { return network_.run([&] { return advance_connect(event); }); });
                !advanced) {
                fail_set_up(advanced.error());
            }
    }
}

void StreamSocket::handle_while_connected(const ServiceEvent& event) {
    if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
        return;
    }
    refresh();  // what came before the end
    if (!live()) {
        return;
    }
    if (event.type == RDMA_CM_EVENT_DISCONNECTED || peer_gone_) {
        lose_peer();
    } else {
        break_off(ECONNRESET, cm::Event::name_of(event.type));
    }
}

void StreamSocket::establish() {
    state_ = State::connected;
    linked_ = true;
    network_ = {};  // it will make no other id
    if (!lingering_) {
        give_up_at_ = base::Deadline::never();
    }
    if (connection_->muted()) {
        unmute_at_ = base::Deadline::after(wait_for_first_word);
        ticket_.call_at(unmute_at_);
    }
    restart_probes();
    send_ending();
    refresh();
    publish(made_progress);
    look_after();
}

void StreamSocket::tick() {
    if (const int error = iwarp_request_ ? iwarp_request_->failure() : 0; error != 0) {
        iwarp_request_.reset();
        if (const base::Status again = error == EADDRINUSE ? connect_from_another_port() : base::Errno{error};
            !again) {
            fail_set_up(again.error());
        }
    }
    if (give_up_at_.expired()) {
        if (state_ == State::connected) {
            discard();
        } else {
            fail_set_up(ETIMEDOUT);
        }
    }
    if (state_ == State::listening) {
        answer_requests();
    } else if (live()) {
        if (push_at_.expired()) {
            push_at_ = base::Deadline::never();
            push();
        }
        if (unmute_at_.expired()) {
            unmute_at_ = base::Deadline::never();
            connection_->unmute();
            publish(made_progress);
            ticket_.call_at(at_once);  // to post what is due
        }
        if (!disconnect_at_.is_never()) {
            send_ending();
        }
        run_probes();
    }
    ticket_.call_at(
        std::min({give_up_at_, push_at_, unmute_at_, next_probe_, repeat_probe_at_, probe_limit_}));
}

}  // namespace hawser::rsocket
