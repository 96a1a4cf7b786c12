#include "librdmacm/rsocket/stream/connector.hpp"

#include <rdma/rsocket.h>

#include "common/base/c_edge.hpp"
#include "common/base/log.hpp"
#include "librdmacm/rsocket/paths.hpp"
#include "librdmacm/rsocket/poll/sleep.hpp"
#include "librdmacm/rsocket/setup_report.hpp"

namespace hawser::rsocket {
namespace {

// Each try waits twice as long as the last. The kernel may sit out a whole try although the
// neighbour has answered, so the first for an address is short.
constexpr int first_address_timeout_ms = 50;
constexpr int address_attempts = 7;
constexpr int first_route_timeout_ms = 1000;
constexpr int route_attempts = 4;

constexpr uint8_t most_retries = 7;

diagnose::Step step_of(const ServiceEvent& event) {
    if (event.type == RDMA_CM_EVENT_ADDR_ERROR) {
        return diagnose::Step::resolve_address;
    }
    return event.type == RDMA_CM_EVENT_ROUTE_ERROR ? diagnose::Step::resolve_route : diagnose::Step::connect;
}

}  // namespace

base::Status SocketConnector::resolve() {
    const int doublings = resolve_attempts_++;
    if (!has_address_) {
        return id_.resolve_address(nullptr, peer_.get(), first_address_timeout_ms << doublings);
    }
    return options_.route.empty() ? id_.resolve_route(first_route_timeout_ms << doublings)
                                  : id_.use_route(std::as_bytes(std::span{options_.route}));
}

base::Result<std::unique_ptr<DataPath>> SocketConnector::advance(const ServiceEvent& event) {
    HAWSER_TRY(take_next_step(event));
    return event.type == RDMA_CM_EVENT_ESTABLISHED ? std::move(path_) : nullptr;
}

base::Status SocketConnector::take_next_step(const ServiceEvent& event) {
    if (event.type != RDMA_CM_EVENT_DEVICE_REMOVAL) {  // which leaves the request open
        iwarp_request_.reset();
    }
    const bool timed_out = event.status == -ETIMEDOUT;
    if ((event.type == RDMA_CM_EVENT_ADDR_ERROR && timed_out && resolve_attempts_ < address_attempts) ||
        (event.type == RDMA_CM_EVENT_ROUTE_ERROR && timed_out && resolve_attempts_ < route_attempts)) {
        return resolve();
    }
    if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
        local_ = SocketAddress{&id_.route.addr.src_addr};
        if (id_.fabric() == cm::Fabric::iwarp && options_.refuses_iwarp != 0) {
            return base::Errno{EPROTONOSUPPORT};
        }
        has_address_ = true;
        resolve_attempts_ = 0;
        return resolve();
    }
    if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        return send_request();
    }
    if (event.type == RDMA_CM_EVENT_CONNECT_ERROR && path_->traits().can_withdraw_handshake &&
        DataPath::peer_gave_up(id_)) {
        HAWSER_LOG(error, "%s accepted the connection, but gave it up before its answer was read",
                   peer_.text().c_str());
        return base::Errno{ECONNREFUSED};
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
    path_->meet(*theirs);
    return {};
}

base::Status SocketConnector::send_request() {
    path_ = HAWSER_TRY(DataPath::create(id_, options_.sizes));
    std::array<uint8_t, StreamGreeting::af_ib_request_prefix + StreamGreeting::size> data{};
    const size_t prefix = peer_.family() == AF_IB ? StreamGreeting::af_ib_request_prefix : 0;
    const auto greeting = path_->greeting().encode();
    std::copy(greeting.begin(), greeting.end(), data.begin() + prefix);
    const uint8_t reads = path_->traits().completion_means_delivery ? 0 : 1;  // for pings
    const rdma_conn_param request{.private_data = data.data(),
                                  .private_data_len = static_cast<uint8_t>(prefix + greeting.size()),
                                  .responder_resources = reads,
                                  .initiator_depth = reads,
                                  .flow_control = 1,
                                  .retry_count = most_retries,
                                  .rnr_retry_count = most_retries};
    if (path_->traits().can_withdraw_handshake) {
        return id_.connect(&request);
    }
    return send_on_own_thread(request);
}

base::Status SocketConnector::send_on_own_thread(const rdma_conn_param& request) {
    auto remains = std::make_shared<Remains>();
    remains->keeps_channel = HAWSER_TRY(Ticket::issue({}));
    remains_ = remains.get();
    const auto connect = [id = &id_](const rdma_conn_param& parameters) {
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

int SocketConnector::take_failure() {
    const int error = iwarp_request_ ? iwarp_request_->failure() : 0;
    if (error != 0) {
        iwarp_request_.reset();
    }
    return error;
}

void SocketConnector::give_up(cm::IdPtr& id) {
    if (const auto unanswered = std::move(iwarp_request_)) {
        remains_->id = std::move(id);
        remains_->path = std::move(path_);
        unanswered->abandon();
    }
}

}  // namespace hawser::rsocket
