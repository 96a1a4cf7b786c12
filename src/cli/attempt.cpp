#include "cli/attempt.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>

#include <hawser/bytes.hpp>

#include "cli/mpa_check.hpp"
#include "common/verbs/traits.hpp"
#include "libhawser/link/handshake.hpp"

namespace hawser::cli {
namespace {

// The kernel can sit on a neighbour's answer until a try's time is up.
constexpr int resolve_try_ms = 250;

sockaddr* c_address(const Address& address) {
    return address.empty() ? nullptr : const_cast<sockaddr*>(address.native());
}

}  // namespace

bool faults_on_foreign_reply(ibv_context* device) {
    ibv_device_attr limits{};
    return ::ibv_query_device(device, &limits) == 0 &&
           verbs::Traits::of(*device, limits).faults_on_foreign_reply;
}

Attempt::Attempt(const Address& source, const Address& peer, Seconds timeout)
    : source_(source),
      peer_(peer),
      deadline_(base::Deadline::after(std::chrono::duration_cast<base::Clock::duration>(timeout))) {}

bool Attempt::open() {
    failure_ = {.step = diagnose::Step::open};
    channel_.reset(::rdma_create_event_channel());
    rdma_cm_id* id = nullptr;
    const bool made = called(channel_ ? ::rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) : -1);
    id_.reset(id);
    return made;
}

bool Attempt::bind() {
    if (!open()) {
        return false;
    }
    failure_ = {.step = diagnose::Step::bind};
    if (!called(::rdma_bind_addr(id_.get(), c_address(source_)))) {
        return false;
    }
    source_ = Address{::rdma_get_local_addr(id_.get())};
    return true;
}

bool Attempt::resolve_address() {
    do {
        failure_ = {.step = diagnose::Step::resolve_address};
        if (called(::rdma_resolve_addr(id_.get(), c_address(source_), c_address(peer_), resolve_try_ms)) &&
            await(RDMA_CM_EVENT_ADDR_RESOLVED)) {
            return true;
        }
    } while (failure_.status == -ETIMEDOUT && !deadline_.expired());
    return false;
}

bool Attempt::resolve() {
    if (!open() || !resolve_address()) {
        return false;
    }
    source_ = Address{::rdma_get_local_addr(id_.get())};
    failure_ = {.step = diagnose::Step::resolve_route};
    return called(::rdma_resolve_route(id_.get(), std::max(deadline_.poll_timeout(), 1))) &&
           await(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

bool Attempt::needs_known_listener() const {
    return faults_on_foreign_reply(id_->verbs);
}

bool Attempt::find_listener() {
    const base::Result<MpaAnswer> answer = ask_in_mpa(source_, peer_, deadline_);
    failure_ = {.step = diagnose::Step::connect, .error = answer.error()};
    if (!answer) {
        // Nothing there can answer wrongly, and a port mapper may know of the listener on another port.
        return answer.error() == ECONNREFUSED;
    }
    switch (*answer) {
        case MpaAnswer::listener:
            found_listener_ = true;
            return true;
        case MpaAnswer::other_bytes:
            stranger_ = "is a TCP server that does not speak iWARP";
            break;
        case MpaAnswer::closed:
            stranger_ =
                "closed the TCP connection without answering: it is another kind of server, or an iWARP "
                "listener that is going away";
            break;
        case MpaAnswer::silent:
            stranger_ =
                "does not answer the connection request, though TCP connects: it is another kind of server, "
                "or a stalled iWARP program";
            break;
    }
    return false;
}

bool Attempt::connect() {
    if (needs_known_listener() && !find_listener()) {
        return false;
    }
    failure_ = {.step = diagnose::Step::create_qp};
    ibv_qp_init_attr attributes{
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC};
    if (!called(::rdma_create_qp(id_.get(), nullptr, &attributes))) {
        return false;
    }
    failure_ = {.step = diagnose::Step::connect};
    if (!called(::rdma_connect(id_.get(), nullptr)) || !await(RDMA_CM_EVENT_ESTABLISHED)) {
        return false;
    }
    ::rdma_disconnect(id_.get());
    return true;
}

bool Attempt::called(int returned) {
    failure_.error = returned < 0 ? errno : 0;
    return returned >= 0;
}

bool Attempt::await(rdma_cm_event_type wanted) {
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
    if (event->event == RDMA_CM_EVENT_REJECTED) {
        const Bytes data{event->param.conn.private_data, event->param.conn.private_data_len};
        detail::Handshake answer;
        failure_.peer_sent_data = data.chars().find_first_not_of('\0') != std::string_view::npos;
        refused_by_link_ = detail::decode_handshake({data.data(), data.size()}, answer);
    }
    ::rdma_ack_cm_event(event);
    return failure_.event == wanted;
}

diagnose::Diagnosis Attempt::diagnosis() const {
    if (stranger_ != nullptr) {
        return {diagnose::Cause::not_iwarp,
                fmt::format("{} {}", diagnose::address_text(peer_.native()), stranger_),
                "check the port; on the peer, `rdma resource show cm_id` lists the RDMA listeners and `ss "
                "-tlnp` the "
                "others"};
    }
    diagnose::Failure failure = failure_;
    failure.local = c_address(source_);
    failure.peer = c_address(peer_);
    return diagnose::explain(failure);
}

}  // namespace hawser::cli
