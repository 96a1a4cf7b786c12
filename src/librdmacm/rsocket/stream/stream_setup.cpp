// Binding, connecting, listening and accepting.
#include <sys/eventfd.h>

#include "common/base/c_edge.hpp"
#include "common/base/fd.hpp"
#include "common/base/log.hpp"
#include "common/base/scope_exit.hpp"
#include "librdmacm/rsocket/setup_report.hpp"
#include "librdmacm/rsocket/stream/stream_socket.hpp"

namespace hawser::rsocket {
namespace {

// As long as TCP tries by default. rdma_cm would wait far longer for a listener that is stopped.
constexpr std::chrono::milliseconds usual_connect_limit{127000};
constexpr std::chrono::seconds handshake_limit{20};

}  // namespace

base::Status StreamSocket::open_id() {
    HAWSER_TRY(enter_service());
    id_ = HAWSER_TRY(ticket_.create_id(RDMA_PS_TCP));
    if (options_.reuse_address != 0) {
        HAWSER_TRY(configure_id({SOL_SOCKET, SO_REUSEADDR}));
    }
    if (options_.tos != 0) {
        HAWSER_TRY(configure_id({IPPROTO_IP, IP_TOS}));
    }
    return options_.v6_only >= 0 ? configure_id({IPPROTO_IPV6, IPV6_V6ONLY}) : base::Status{};
}

base::Status StreamSocket::bind_id(const SocketAddress& address) {
    base::ScopeExit undo{[this] { drop_id(); }};
    HAWSER_TRY(open_id());
    if (const base::Status bound = id_->bind(address.get()); !bound) {
        report("rbind", {.step = diagnose::Step::bind, .error = bound.error(), .local = address.get()});
        return bound;
    }
    undo.dismiss();
    local_ = SocketAddress{&id_->route.addr.src_addr};
    return {};
}

// A bond may have failed over since the id was bound.
base::Status StreamSocket::refresh_binding() {
    if (const base::Result<bool> moved = address_has_moved(*id_); !moved || !*moved) {
        return {};
    }
    drop_id();
    return bind_id(local_);
}

base::Status StreamSocket::bind(const sockaddr* address, socklen_t length) {
    const SocketAddress wanted = HAWSER_TRY(SocketAddress::from_caller(address, length, family())).unmapped();
    const Lock lock = HAWSER_TRY(enter());
    if (state_ != State::fresh || id_) {
        return base::Errno{EINVAL};
    }
    HAWSER_TRY(network_.run([&] { return bind_id(wanted); }));
    bound_ = wanted;
    return {};
}

base::Status StreamSocket::connect(const sockaddr* address, socklen_t length) {
    const SocketAddress peer = HAWSER_TRY(SocketAddress::from_caller(address, length, family())).unmapped();
    CallSignals signals;
    Lock lock = HAWSER_TRY(enter());
    if (connect_unreported_) {
        return finish_connect(lock, signals, EALREADY);
    }
    if (state_ != State::fresh) {
        return base::Errno{EISCONN};
    }
    base::ScopeExit undo{[this] {
        state_ = State::fresh;
        drop_id();
    }};
    ports_tried_ = 0;
    HAWSER_TRY(network_.run([&] { return start_connect(peer); }));
    undo.dismiss();
    return nonblocking_ ? base::Errno{EINPROGRESS} : finish_connect(lock, signals, EINPROGRESS);
}

base::Status StreamSocket::start_connect(const SocketAddress& peer) {
    if (bound_ && bound_->family() != peer.family() && bound_->is_wildcard() && peer.family() == AF_INET) {
        // rdma_cm keeps the two IP families apart.
        bound_ = SocketAddress::wildcard(AF_INET).with_port(local_.port());
        drop_id();
    }
    if (id_) {
        HAWSER_TRY(refresh_binding());
    } else {
        HAWSER_TRY(bound_ ? bind_id(*bound_) : open_id());
    }
    peer_ = peer;
    error_ = 0;
    connector_ = std::make_unique<SocketConnector>(*id_, local_, peer_, options_, ticket_);
    state_ = State::connecting;
    HAWSER_TRY(connector_->start());
    const std::chrono::milliseconds limit{options_.connect_limit_ms};
    give_up_at_ = base::Deadline::after(limit.count() > 0 ? limit : usual_connect_limit);
    ticket_.call_at(give_up_at_);
    connect_unreported_ = true;
    publish();
    return {};
}

base::Status StreamSocket::connect_from_another_port() {
    if (bound_ || ++ports_tried_ == verbs::IwarpRequest::port_choices) {
        return base::Errno{EADDRINUSE};
    }
    discard();
    return base::guarded(
        [this] { return network_.run([this] { return start_connect(SocketAddress{peer_}); }); });
}

base::Status StreamSocket::finish_connect(Lock& lock, CallSignals& signals, int while_pending) {
    Patience patience = patience_for(0, options_.send_timeout, signals);
    while (setting_up()) {
        if (const base::Status woken = await(lock, made_progress, patience); !woken) {
            return base::Errno{woken.error() == EAGAIN ? while_pending : woken.error()};
        }
    }
    connect_unreported_ = false;
    return state_ == State::connected ? base::Status{} : take_error(ECONNABORTED);
}

base::Status StreamSocket::listen(int backlog) {
    const Lock lock = HAWSER_TRY(enter());
    if (state_ == State::fresh) {
        auto listener = std::make_unique<SocketListener>(options_, ticket_);
        HAWSER_TRY(network_.run([&] { return start_listening(); }));
        listener_ = std::move(listener);
        state_ = State::listening;
        start_counting();
        connect_unreported_ = false;
        error_ = 0;
    } else if (state_ != State::listening) {
        return base::Errno{EINVAL};
    }
    listener_->set_backlog(backlog);
    publish();
    return {};
}

base::Status StreamSocket::start_listening() {
    HAWSER_TRY(id_ ? refresh_binding() : bind_id(bound_.value_or(SocketAddress::wildcard(family()))));
    if (id_->verbs != nullptr) {  // otherwise it listens on every device
        failover_.open(weak_from_this());
    }
    return id_->listen(SocketListener::most_unanswered);
}

bool StreamSocket::follow_addresses() {
    return state_ != State::listening || options_.vacates_port != 0 ||
           static_cast<bool>(base::guarded([&] { return network_.run([&] { return listen_again(); }); }));
}

// The backlog stays. So does the old id, and with it the port, until the address can be bound elsewhere.
base::Status StreamSocket::listen_again() {
    if (id_ && !HAWSER_TRY(address_has_moved(*id_))) {
        return {};
    }
    id_.reset();
    base::ScopeExit undo{[this] { id_.reset(); }};
    HAWSER_TRY(open_id());
    HAWSER_TRY(id_->bind(local_.get()));
    HAWSER_TRY(id_->listen(SocketListener::most_unanswered));
    undo.dismiss();
    HAWSER_LOG(info, "the rsocket at %s listens again", local_.text().c_str());
    return {};
}

void StreamSocket::on_request(ServiceEvent& event) {
    if (options_.vacates_port != 0) {
        return;  // it was read just before, and dropping it refuses it
    }
    const auto child = std::make_shared<StreamSocket>(family(), SocketNetwork{});
    const base::Status taken =
        listener_->is_full() ? base::Errno{ENOBUFS} : child->take_request(*this, event);
    if (!taken) {
        HAWSER_LOG(error, "refused a connection from %s: %s",
                   SocketAddress{&event.request->route.addr.dst_addr}.text().c_str(),
                   taken.error() == EPROTO ? "it is no rsocket" : "too many are waiting");
        counts_->add(counting::Count::refused, 1);
        static_cast<void>(event.request->reject(nullptr, 0));
        return;
    }
    child->parent_ = std::static_pointer_cast<StreamSocket>(shared_from_this());
    listener_->add(child);
    listener_->answer_requests();
    publish(options_.defers_accept != 0 ? can_read : 0);
}

base::Status StreamSocket::take_request(const StreamSocket& parent, ServiceEvent& event) {
    const Lock lock{mutex_};
    request_ = HAWSER_TRY(PeerRequest::read(event, family()));
    options_ = parent.options_;
    HAWSER_TRY(enter_service());
    id_ = std::move(event.request);
    ticket_.adopt(*id_);
    state_ = State::requested;
    local_ = SocketAddress{&id_->route.addr.src_addr};
    peer_ = SocketAddress{&id_->route.addr.dst_addr};
    return {};
}

base::Status StreamSocket::answer() {
    const Lock lock{mutex_};
    if (state_ != State::requested) {
        return base::Errno{ECONNABORTED};
    }
    auto accepted = base::guarded([&] { return request_.accept(*id_, options_.sizes); });
    if (!accepted) {
        static_cast<void>(id_->reject(nullptr, 0));
        fail_set_up(accepted.error());
        return base::Errno{accepted.error()};
    }
    connection_.attach(*std::move(accepted));
    state_ = State::accepting;
    // An iWARP accept can't be withdrawn: trying blocks, or hits a BUG() in the kernel.
    if (path().traits().can_withdraw_handshake) {
        give_up_at_ = base::Deadline::after(handshake_limit);
        ticket_.call_at(give_up_at_);
    }
    return {};
}

bool StreamSocket::left_nothing() {
    const Lock lock{mutex_};
    return connection_.broken() && connection_.readable() == 0;
}

// The program gets a connection only when that can take a send, so a muted one stays in the backlog.
void StreamSocket::report_to_parent() {
    Lock lock{mutex_};
    if (state_ != State::connected || connection_.muted()) {
        return;
    }
    const std::shared_ptr<StreamSocket> parent = std::exchange(parent_, {}).lock();
    lock.unlock();
    if (parent) {
        const bool established = !left_nothing();
        const Lock parent_lock{parent->mutex_};
        const auto self = std::static_pointer_cast<StreamSocket>(shared_from_this());
        parent->counts_->add(established ? counting::Count::accepted : counting::Count::refused, 1);
        parent->publish(parent->listener_ && parent->listener_->settle(self, established) ? can_read : 0);
    }
}

base::Result<int> StreamSocket::accept(int flags, SocketAddress& peer) {
    CallSignals signals;
    Lock lock = HAWSER_TRY(enter());
    Patience patience = patience_for(0, options_.receive_timeout, signals);
    while (state_ == State::listening) {
        if (!listener_->has_connection()) {
            HAWSER_TRY(await(lock, POLLIN, patience));
            continue;
        }
        // The descriptor first, so that a shortage of them leaves the connection waiting.
        base::Fd handle = HAWSER_TRY(base::Fd::adopt(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
        const std::shared_ptr<StreamSocket> child = listener_->take_connection();
        publish();
        if (child) {
            lock.unlock();
            child->set_flags(flags);
            peer = child->peer_.as_seen_by(family());
            table::insert(handle.get(), Kind::socket, child);
            return handle.release();
        }
    }
    return take_error(EINVAL);
}

void StreamSocket::stop_listening() {
    const std::unique_ptr<SocketListener> listener = std::move(listener_);
    state_ = State::fresh;
    options_.vacates_port = 0;
    drop_id();
    if (listener) {
        listener->reset_all();
    }
}

}  // namespace hawser::rsocket
