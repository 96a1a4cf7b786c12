#include "cli/probe.hpp"

#include <fmt/core.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <memory>

#include "base/deadline.hpp"
#include "base/host_and_port.hpp"
#include "base/text.hpp"
#include "diagnose/machine.hpp"
#include "transport/handshake.hpp"

namespace hawser::cli {
namespace {

// The kernel can sit on a neighbour's answer until a try's time is up.
constexpr int resolve_try_ms = 250;

class Attempt {
public:
    Attempt(const Address& source, const Address& peer, Seconds timeout)
        : source_(source),
          peer_(peer),
          deadline_(base::Deadline::after(std::chrono::duration_cast<base::Clock::duration>(timeout))) {}

    Finding run() {
        if (const auto fault = diagnose::way_fault(diagnose::survey(source_.native(), peer_.native()),
                                                   source_.native(), peer_.native())) {
            return {"peer", Verdict::fault, *fault};
        }
        if (!open() || !resolve_address() || !resolve_route()) {
            return fault();
        }
        if (peer_.port() == 0) {
            return success("answers");
        }
        if (connect()) {
            ::rdma_disconnect(id_.get());
            return success("accepted a connection");
        }
        return refused_by_link_ ? success("has a Hawser listener") : fault();
    }

private:
    bool open() {
        failure_ = {.step = diagnose::Step::open};
        channel_.reset(::rdma_create_event_channel());
        rdma_cm_id* id = nullptr;
        const bool made = called(channel_ ? ::rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) : -1);
        id_.reset(id);
        return made;
    }

    bool resolve_address() {
        auto* source = source_.empty() ? nullptr : const_cast<sockaddr*>(source_.native());
        do {
            failure_ = {.step = diagnose::Step::resolve_address};
            if (called(::rdma_resolve_addr(id_.get(), source, const_cast<sockaddr*>(peer_.native()),
                                           resolve_try_ms)) &&
                await(RDMA_CM_EVENT_ADDR_RESOLVED)) {
                return true;
            }
        } while (failure_.status == -ETIMEDOUT && !deadline_.expired());
        return false;
    }

    bool resolve_route() {
        failure_ = {.step = diagnose::Step::resolve_route};
        return called(::rdma_resolve_route(id_.get(), std::max(deadline_.poll_timeout(), 1))) &&
               await(RDMA_CM_EVENT_ROUTE_RESOLVED);
    }

    bool connect() {
        failure_ = {.step = diagnose::Step::create_qp};
        ibv_qp_init_attr attributes{
            .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
            .qp_type = IBV_QPT_RC};
        if (!called(::rdma_create_qp(id_.get(), nullptr, &attributes))) {
            return false;
        }
        failure_ = {.step = diagnose::Step::connect};
        return called(::rdma_connect(id_.get(), nullptr)) && await(RDMA_CM_EVENT_ESTABLISHED);
    }

    bool called(int returned) {
        failure_.error = returned < 0 ? errno : 0;
        return returned >= 0;
    }

    bool await(rdma_cm_event_type wanted) {
        pollfd channel{.fd = channel_->fd, .events = POLLIN};
        const int ready = ::poll(&channel, 1, deadline_.poll_timeout());
        if (ready == 0) {
            failure_.error = ETIMEDOUT;
            return false;
        }
        rdma_cm_event* event = nullptr;
        if (!called(ready) || !called(::rdma_get_cm_event(channel_.get(), &event))) {
            return false;
        }
        failure_.event = event->event;
        failure_.status = event->status;
        // A stream or a mesh turns strangers away, but its answer shows that it is there.
        transport::Handshake answer;
        refused_by_link_ =
            event->event == RDMA_CM_EVENT_REJECTED &&
            transport::decode_handshake({static_cast<const std::byte*>(event->param.conn.private_data),
                                         event->param.conn.private_data_len},
                                        answer);
        ::rdma_ack_cm_event(event);
        return failure_.event == wanted;
    }

    Finding fault() {
        failure_.local = source_.native();
        failure_.peer = peer_.native();
        return {"peer", Verdict::fault, diagnose::explain(failure_)};
    }

    Finding success(const char* what) {
        return all_well("peer", fmt::format("{} {}, through {}", diagnose::address_text(peer_.native()), what,
                                            base::printable(::ibv_get_device_name(id_->verbs->device))));
    }

    Address source_;
    Address peer_;
    base::Deadline deadline_;
    diagnose::Failure failure_;
    bool refused_by_link_ = false;
    std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel_{nullptr,
                                                                                ::rdma_destroy_event_channel};
    std::unique_ptr<rdma_cm_id, void (*)(rdma_cm_id*)> id_{nullptr, ::rdma_destroy_ep};
};

}  // namespace

Probe::Probe(const EndOptions& options) : timeout_(options.timeout) {
    const base::HostAndPort target = base::split_host_and_port(options.address);
    if (target.fault != nullptr || target.host.empty() || target.port == 0) {
        throw UsageError{fmt::format(
            "'{}' is not HOST, HOST:PORT or [IPV6]:PORT, with a port from 1 to 65535", options.address)};
    }
    host_ = target.host;
    port_ = target.port.value_or(0);
    if (!options.from.empty()) {
        const std::optional<Address> source = Address::parse(options.from);
        if (!source) {
            throw UsageError{fmt::format("--from wants a numeric address, not '{}'", options.from)};
        }
        source_ = *source;
    }
}

Finding Probe::run() const {
    const addrinfo hints{.ai_family = source_.family(), .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int code = ::getaddrinfo(host_.c_str(), nullptr, &hints, &found)) {
        return {"peer", Verdict::fault, diagnose::look_up_fault(host_, code)};
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses{found, ::freeaddrinfo};
    Finding furthest;
    for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
        Finding finding = Attempt{source_, Address{entry->ai_addr}.with_port(port_), timeout_}.run();
        if (finding.verdict == Verdict::ok) {
            return finding;
        }
        // The causes are listed from this machine outwards.
        if (entry == found || finding.words.cause > furthest.words.cause) {
            furthest = std::move(finding);
        }
    }
    return furthest;
}

}  // namespace hawser::cli
