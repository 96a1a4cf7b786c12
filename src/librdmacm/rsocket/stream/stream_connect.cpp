// Binding and connecting. The service thread takes a connect from step to step.
#include <rdma/rsocket.h>

#include "common/base/c_edge.hpp"
#include "common/base/log.hpp"
#include "common/base/scope_exit.hpp"
#include "common/base/text.hpp"
#include "librdmacm/rsocket/paths.hpp"
#include "librdmacm/rsocket/poll/sleep.hpp"
#include "librdmacm/rsocket/setup_report.hpp"
#include "librdmacm/rsocket/stream/stream_socket.hpp"

namespace hawser::rsocket {
namespace {

// Each try waits twice as long as the last. The kernel may sit out a whole try although the
// neighbour has answered, so the first for an address is short.
constexpr int first_address_timeout_ms = 50;
constexpr int address_attempts = 7;
constexpr int first_route_timeout_ms = 1000;
constexpr int route_attempts = 4;

// As long as TCP tries by default. rdma_cm would wait far longer for a listener that is stopped.
constexpr std::chrono::milliseconds usual_connect_limit{127000};

constexpr uint8_t most_retries = 7;

diagnose::Step step_of(const ServiceEvent& event) {
    if (event.type == RDMA_CM_EVENT_ADDR_ERROR) {
        return diagnose::Step::resolve_address;
    }
    return event.type == RDMA_CM_EVENT_ROUTE_ERROR ? diagnose::Step::resolve_route : diagnose::Step::connect;
}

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
    resolve_attempts_ = 0;
    state_ = State::resolving_address;
    HAWSER_TRY(resolve());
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
    return base::guarded([this] { return network_.run([this] { return start_connect(SocketAddress{peer_}); }); });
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

base::Status StreamSocket::resolve() {
    const int doublings = resolve_attempts_++;
    if (state_ == State::resolving_address) {
        return id_->resolve_address(nullptr, peer_.get(), first_address_timeout_ms << doublings);
    }
    return options_.route.empty() ? id_->resolve_route(first_route_timeout_ms << doublings)
                                  : id_->use_route(std::as_bytes(std::span{options_.route}));
}

base::Status StreamSocket::advance_connect(const ServiceEvent& event) {
    if (event.type != RDMA_CM_EVENT_DEVICE_REMOVAL) {  // which leaves the request open
        iwarp_request_.reset();
    }
    const bool timed_out = event.status == -ETIMEDOUT;
    if ((event.type == RDMA_CM_EVENT_ADDR_ERROR && timed_out && resolve_attempts_ < address_attempts) ||
        (event.type == RDMA_CM_EVENT_ROUTE_ERROR && timed_out && resolve_attempts_ < route_attempts)) {
        return resolve();
    }
    if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
        local_ = SocketAddress{&id_->route.addr.src_addr};
        traits_ = &verbs::TransportTraits::of(id_->verbs);
        if (id_->fabric() == cm::Fabric::iwarp && options_.refuses_iwarp != 0) {
            return base::Errno{EPROTONOSUPPORT};
        }
        state_ = State::resolving_route;
        resolve_attempts_ = 0;
        return resolve();
    }
    if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        return send_request();
    }
    if (event.type != RDMA_CM_EVENT_ESTABLISHED) {
        report("rconnect", {.step = step_of(event),
                            .event = event.type,
                            .status = event.status,
                            .local = local_.get(),
                            .peer = peer_.get()});
        return base::Errno{connect_error_of(event.type, event.status)};
    }
    const std::optional<StreamGreeting> theirs = StreamGreeting::decode(event.private_data());
    if (!theirs) {
        HAWSER_LOG(error, "%s accepted the connection, but is no rsocket", peer_.text().c_str());
        return base::Errno{ENOTSUP};
    }
    connection_->meet(*theirs);
    establish();
    return {};
}

base::Status StreamSocket::send_request() {
    connection_ = HAWSER_TRY(DataPath::create(*id_, options_.sizes));
    std::array<uint8_t, StreamGreeting::af_ib_request_prefix + StreamGreeting::size> data{};
    const size_t prefix = family() == AF_IB ? StreamGreeting::af_ib_request_prefix : 0;
    const auto greeting = connection_->greeting().encode();
    std::copy(greeting.begin(), greeting.end(), data.begin() + prefix);
    const uint8_t reads = traits_->completion_means_delivery ? 0 : 1;  // for pings
    const rdma_conn_param request{.private_data = data.data(),
                                  .private_data_len = static_cast<uint8_t>(prefix + greeting.size()),
                                  .responder_resources = reads,
                                  .initiator_depth = reads,
                                  .flow_control = 1,
                                  .retry_count = most_retries,
                                  .rnr_retry_count = most_retries};
    state_ = State::connecting;
    if (traits_->can_withdraw_handshake) {
        return id_->connect(&request);
    }
    return send_on_own_thread(request);
}

base::Status StreamSocket::send_on_own_thread(const rdma_conn_param& request) {
    auto remains = std::make_shared<Remains>();
    remains->keeps_channel = HAWSER_TRY(Ticket::issue({}));
    remains_ = remains.get();
    const auto connect = [id = id_.get()](const rdma_conn_param& parameters) {
        const Inside inside;
        return base::guarded([&] { return id->connect(&parameters); });
    };
    const auto on_failure = [this] {
        const Inside inside;
        ticket_.call_at(at_once);
    };
    auto clean_up = [remains = std::move(remains)] {
        const Inside inside;
        const Remains unwanted = std::move(*remains);
    };
    auto sent = verbs::IwarpRequest::send(request, {connect, on_failure, std::move(clean_up)});
    if (sent.error() == EAGAIN) {  // which a socket's user takes for "not yet"
        HAWSER_LOG(error, "an iWARP connect needs a thread, and none can start; raise `ulimit -u`");
        return base::Errno{ENOBUFS};
    }
    iwarp_request_ = HAWSER_TRY(std::move(sent));
    return {};
}

void StreamSocket::fail_set_up(int error) {
    const bool passive = state_ == State::requested || state_ == State::accepting;
    HAWSER_LOG(info, "rsocket connection %s %s failed: %s", passive ? "from" : "to", peer_.text().c_str(),
               base::errno_text(error).c_str());
    state_ = passive ? State::connected : State::fresh;
    broken_ = passive;
    error_ = error;
    discard();
}

}  // namespace hawser::rsocket
