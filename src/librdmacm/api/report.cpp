#include "librdmacm/api/report.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "common/base/c_edge.hpp"
#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "librdmacm/cm/id.hpp"

namespace hawser::rdmacm {
namespace {

using diagnose::Step;

size_t private_data_limit(Step step, cm::Id& id) {
    if (id.fabric() == cm::Fabric::iwarp) {
        return 0;
    }
    const bool datagram = id.qp_type == IBV_QPT_UD;
    const size_t ip_header = id.route.addr.src_addr.sa_family == AF_IB ? 0 : 36;
    switch (step) {
        case Step::connect:
            return (datagram ? 216 : 92) - ip_header;
        case Step::accept:
            return datagram ? 136 : 196;
        case Step::reject:
            return datagram ? 136 : 148;
        default:
            return 0;
    }
}

std::optional<Step> step_that_failed(const rdma_cm_event& event) {
    switch (event.event) {
        case RDMA_CM_EVENT_ADDR_ERROR:
            return Step::resolve_address;
        case RDMA_CM_EVENT_ROUTE_ERROR:
            return Step::resolve_route;
        case RDMA_CM_EVENT_CONNECT_ERROR:
        case RDMA_CM_EVENT_UNREACHABLE:
        case RDMA_CM_EVENT_REJECTED:
            return cm::Id::from(*event.id).passive() ? Step::accept : Step::connect;
        case RDMA_CM_EVENT_DISCONNECTED:
            return event.status != 0 ? std::optional{Step::disconnect} : std::nullopt;
        case RDMA_CM_EVENT_MULTICAST_ERROR:
            return Step::join_multicast;
        case RDMA_CM_EVENT_DEVICE_REMOVAL:
        case RDMA_CM_EVENT_ADDRINFO_ERROR:
            return Step::other;
        default:
            return std::nullopt;
    }
}

// InfiniBand pads private data with zeros.
bool carries_data(const rdma_cm_event& event) {
    const auto* data = event.event == RDMA_CM_EVENT_REJECTED
                           ? static_cast<const uint8_t*>(event.param.conn.private_data)
                           : nullptr;
    return data != nullptr && std::any_of(data, data + event.param.conn.private_data_len,
                                          [](uint8_t byte) { return byte != 0; });
}

// Elsewhere EAGAIN is how an rdma cgroup refuses.
bool has_only_polled(const Call& call) {
    return call.polls && (call.id == nullptr || (::fcntl(call.id->channel->fd, F_GETFL) & O_NONBLOCK) != 0);
}

// What the program itself saw, so that a search for it finds the line.
std::string symptom_text(const diagnose::Failure& failure) {
    return failure.error != 0 ? base::errno_text(failure.error) : base::format("status %d", failure.status);
}

void report(const char* subject, diagnose::Failure failure, rdma_cm_id* id) {
    if (id != nullptr) {
        failure.local = failure.local != nullptr ? failure.local : cm::Id::from(*id).source();
        failure.peer = failure.peer != nullptr ? failure.peer : rdma_get_peer_addr(id);
        failure.private_data_limit = private_data_limit(failure.step, cm::Id::from(*id));
    }
    static_cast<void>(base::guarded([&]() -> base::Status {
        const diagnose::Diagnosis found = diagnose::explain(failure);
        const std::string symptom = symptom_text(failure);
        const std::string cause = found.what != symptom ? ": " + found.what : "";
        HAWSER_LOG(error, "%s (%s)%s%s%s", subject, symptom.c_str(), cause.c_str(),
                   found.fix.empty() ? "" : ". Fix: ", found.fix.c_str());
        return {};
    }));
}

}  // namespace

void report_failure(const Call& call, int error) {
    if (!base::log_enabled(base::LogLevel::error) || (error == EAGAIN && has_only_polled(call))) {
        return;
    }
    diagnose::Failure failure{.step = call.step,
                              .error = std::max(error, 0),
                              .status = std::min(error, 0),
                              .local = call.local,
                              .peer = call.peer,
                              .private_data_length = call.private_data_length};
    const auto* awaited = call.id != nullptr ? static_cast<const cm::IdEvent*>(call.id->event) : nullptr;
    if (awaited != nullptr && awaited->outcome().error() == error) {
        failure.event = awaited->event;
        failure.status = awaited->status;
        failure.peer_sent_data = carries_data(*awaited);
    }
    report(call.name, failure, call.id);
}

void report_event(const rdma_cm_event& event) {
    if (expects_error_events) {
        return;
    }
    if (const auto step = base::log_enabled(base::LogLevel::error) ? step_that_failed(event) : std::nullopt) {
        report(cm::IdEvent::name_of(event.event),
               {.step = *step,
                .event = event.event,
                .status = event.status,
                .peer_sent_data = carries_data(event)},
               event.id);
    }
}

void report_socket_failure(const char* name, int error) {
    // With these a socket call says "not yet".
    if (error != EAGAIN && error != EINPROGRESS && error != EALREADY && error != EINTR) {
        char text[128];
        HAWSER_LOG(error, "%s (%s)", name, ::strerror_r(error, text, sizeof text));
    }
}

}  // namespace hawser::rdmacm
