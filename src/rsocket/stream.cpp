// A stream's state: what it reports to polls, and how events and completions change it.
#include "rsocket/stream.hpp"

#include <algorithm>

#include "base/c_edge.hpp"
#include "base/log.hpp"

namespace hawser::rsocket {
namespace {

constexpr uint32_t can_read = POLLIN | POLLRDNORM;
constexpr uint32_t can_write = POLLOUT | POLLWRNORM;

// On iWARP the connecting side must speak first, but rdma-core's does so only in its program's next call.
constexpr std::chrono::milliseconds wait_for_first_word{500};

}  // namespace

base::Result<std::shared_ptr<Stream>> Stream::find(int fd) {
    auto stream = std::dynamic_pointer_cast<Stream>(HAWSER_TRY(Socket::find(fd)));
    if (!stream) {
        return base::Errno{EOPNOTSUPP};
    }
    return stream;
}

base::Result<Address> Stream::local_address() {
    const Lock lock = HAWSER_TRY(enter());
    return local_.as_seen_by(family());
}

base::Result<Address> Stream::peer_address() {
    const Lock lock = HAWSER_TRY(enter());
    if ((state_ != State::connected && state_ != State::accepting) || broken_) {
        return base::Errno{ENOTCONN};
    }
    return peer_.as_seen_by(family());
}

base::Errno Stream::take_error(int otherwise) {
    const int error = std::exchange(error_, 0);
    publish();
    return {error != 0 ? error : otherwise};
}

// More than this may never gather, since a peer that polls before it sends waits for ample room.
size_t Stream::sure_capacity() const {
    return options_.sizes.receive_buffer / 4;
}

size_t Stream::low_water() const {
    return std::min<size_t>(options_.receive_low_water, sure_capacity());
}

uint32_t Stream::events() const {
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

uint32_t Stream::connected_events() const {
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

int Stream::wake_fd() const {
    return live() ? connection_->completions().fd() : -1;
}

void Stream::arm() {
    if (live()) {
        connection_->completions().arm();
    }
}

void Stream::take_wake_up() {
    if (live()) {
        connection_->completions().take_wake_up();
    }
}

bool Stream::urgent() const {
    return live() && (connection_->merging() || connection_->muted() || lingering_);
}

void Stream::before_sleep() {
    if (live()) {
        connection_->stop_merging();
    }
}

// A software device completes a send while posting it, so the service thread would end each merge
// before the sender had added to it. A card posts too quickly to get a pause here.
base::Clock::duration Stream::gathering_time() const {
    constexpr base::Clock::duration slow_post = std::chrono::microseconds{10};
    constexpr base::Clock::duration longest = std::chrono::microseconds{250};
    if (!live() || !connection_->merging() || connection_->holds_bytes() ||
        connection_->posting_time() < slow_post) {
        return {};
    }
    return std::min(3 * connection_->posting_time(), longest);
}

// No answer can come before the peer has posted it. A card takes no time over that, but a software
// device takes longer than the whole spin.
base::Clock::duration Stream::spin_time() const {
    const base::Clock::duration usual = Socket::spin_time();
    return live() ? usual + std::min(4 * connection_->posting_time(), 25 * usual) : usual;
}

uint32_t Stream::progress() {
    if (!live()) {
        return 0;
    }
    const uint32_t edges = connection_->progress();
    judge_link();
    if (lingering_ && finished()) {
        discard();
    }
    return edges;
}

void Stream::judge_link() {
    using Stage = Protocol::PeerStage;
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
    if (failure == IBV_WC_SUCCESS && !(iwarp_ && peer_gone_)) {
        return;
    }
    // On iWARP the peer's going shows as a flush, and a peer that closes waits for us to hang up.
    if (peer_gone_ || sent_disconnect_ || (iwarp_ && failure == IBV_WC_WR_FLUSH_ERR)) {
        lose_peer();
    } else {
        break_off(failure == IBV_WC_RETRY_EXC_ERR ? ETIMEDOUT : ECONNRESET, ibv_wc_status_str(failure));
    }
}

// rdma_cm disconnects alike for a peer that is done and for one that gave up with bytes unsent.
void Stream::lose_peer() {
    if (!read_ended() && !connection_->input_is_whole()) {
        break_off(ECONNRESET, "the peer went away without closing");
        return;
    }
    peer_finished_ = peer_gone_ = true;
    drop_id();
}

void Stream::break_off(int error, const char* why) {
    if (why != nullptr) {
        HAWSER_LOG(error, "rsocket connection with %s ended: %s", peer_.text().c_str(), why);
    }
    error_ = error;
    broken_ = true;
    drop_id();
}

// Gives up all that the kernel holds for this socket. Bytes that have arrived can still be read.
void Stream::drop_id() {
    linked_ = false;
    publish(made_progress);  // so that the watchers let go of the wake descriptor first
    if (const std::unique_ptr<IwarpRequest> unanswered = std::move(iwarp_request_)) {
        unanswered->abandon(std::move(id_), std::move(connection_));
    }
    if (connection_) {
        connection_->drop_link();
    }
    id_.reset();
    leave_service();
    give_up_at_ = unmute_at_ = disconnect_at_ = next_probe_ = probe_limit_ = base::Deadline::never();
    lingering_.reset();
}

void Stream::discard() {
    drop_id();
    connection_.reset();
}

void Stream::on_cm_event(CmEvent& event) {
    Lock lock{mutex_};
    if (!ticket_.owns(event)) {
        return;
    }
    handle(event);
    if (state_ == State::connected) {
        const std::shared_ptr<Stream> listener = std::exchange(listener_, {}).lock();
        const bool established = !broken_;
        lock.unlock();
        if (listener) {
            listener->on_settled(std::static_pointer_cast<Stream>(shared_from_this()), established);
        }
    }
}

void Stream::handle(CmEvent& event) {
    if (event.type == RDMA_CM_EVENT_TIMEWAIT_EXIT || event.type == RDMA_CM_EVENT_ADDR_CHANGE) {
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
            if (const base::Status advanced = base::guarded([&] { return advance_connect(event); });
                !advanced) {
                fail_set_up(advanced.error());
            }
    }
}

void Stream::handle_while_connected(const CmEvent& event) {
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

void Stream::establish() {
    state_ = State::connected;
    linked_ = true;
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

void Stream::tick() {
    if (const int error = iwarp_request_ ? iwarp_request_->failure() : 0; error != 0) {
        iwarp_request_.reset();
        fail_set_up(error);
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
        if (unmute_at_.expired()) {
            unmute_at_ = base::Deadline::never();
            connection_->unmute();
        }
        if (!disconnect_at_.is_never()) {
            send_ending();
        }
        run_probes();
    }
    ticket_.call_at(std::min({give_up_at_, unmute_at_, next_probe_, probe_limit_}));
}

}  // namespace hawser::rsocket
