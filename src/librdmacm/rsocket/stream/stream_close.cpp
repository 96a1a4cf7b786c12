// Ending a stream. No wait here depends on the peer's program reading.
#include <algorithm>

#include "common/base/log.hpp"
#include "librdmacm/rsocket/stream/stream_socket.hpp"

namespace hawser::rsocket {
namespace {

// rclose waits for its data to be acknowledged, since the process may vanish next, and briefly for
// its last message, so that it can free everything. The service thread waits for the rest.
constexpr std::chrono::seconds close_wait_for_data{2};
constexpr std::chrono::milliseconds close_wait_for_ending{200};
constexpr std::chrono::seconds background_linger{30};

}  // namespace

base::Status StreamSocket::shutdown(int how) {
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR) {
        return base::Errno{EINVAL};
    }
    const Lock lock = HAWSER_TRY(enter());
    if (state_ == State::fresh || connection_.broken()) {
        return base::Errno{ENOTCONN};
    }
    if (state_ == State::listening) {
        if (how != SHUT_WR) {
            stop_listening();
        }
    } else if (state_ == State::connected || state_ == State::accepting) {
        connection_.shut_down(how);
        publish(made_progress);
    } else {
        fail_set_up(ECONNRESET);
    }
    return {};
}

void StreamSocket::await_delivery(Lock& lock, base::Deadline deadline) {
    while (!connection_.delivered()) {
        path().request_receipt();  // each time, since another thread may have sent more
        if (deadline.expired()) {
            return;
        }
        await_quietly(lock, deadline);
    }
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

base::Deadline StreamSocket::start_reset() {
    const Lock lock{mutex_};
    if (state_ == State::requested) {
        static_cast<void>(id_->reject(nullptr, 0));
    }
    options_.linger = {1, 0};
    mark_closed();
    return start_closing();
}

void StreamSocket::finish_reset(base::Deadline limit) {
    Lock lock{mutex_};
    finish_closing(lock, limit);
}

// Returns how long to wait for the last message to arrive.
base::Deadline StreamSocket::start_closing() {
    refresh();
    connection_.start_closing(options_.closes_abortively());
    return base::Deadline::after(close_wait_for_ending);
}

void StreamSocket::finish_closing(Lock& lock, base::Deadline ending_limit) {
    if (const ::linger linger = options_.linger; !options_.closes_abortively()) {
        await_delivery(lock, base::Deadline::after(linger.l_onoff != 0 && linger.l_linger > 0
                                                       ? std::chrono::seconds{linger.l_linger}
                                                       : close_wait_for_data));
    }
    while (!connection_.ending_delivered() && !ending_limit.expired()) {
        await_quietly(lock, ending_limit);
    }
    if (options_.closes_abortively() || (state_ != State::accepting && connection_.finished())) {
        discard();
        return;
    }
    HAWSER_LOG(debug, "rsocket connection with %s lingers", peer_.text().c_str());
    give_up_at_ = base::Deadline::after(background_linger);
    ticket_.call_at(give_up_at_);
    lingering_ = shared_from_this();
    refresh();
}

void StreamSocket::start_flush() {
    const Lock lock{mutex_};
    connection_.start_flush();
    publish();
}

void StreamSocket::finish_flush(base::Deadline deadline) {
    Lock lock{mutex_};
    await_delivery(lock, deadline);
    if (!connection_.delivered()) {
        HAWSER_LOG(error, "%s has not acknowledged the last bytes sent to it", peer_.text().c_str());
    }
    while (!std::min(deadline, connection_.safe_to_exit_at()).expired()) {
        await_quietly(lock, std::min(deadline, connection_.safe_to_exit_at()));
    }
}

void StreamSocket::stop_lingering() {
    const Lock lock{mutex_};
    if (lingering_) {
        discard();
    }
}

}  // namespace hawser::rsocket
