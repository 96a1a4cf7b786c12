// A move's steps up to the attachment.
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include "preload/libc.hpp"
#include "preload/tcp/policy.hpp"
#include "preload/tcp/rdma/move.hpp"

namespace hawser::preload::tcp {
namespace {

constexpr int resolve_limit = 2000;  // milliseconds
constexpr unsigned most_dials = 8;
constexpr uint8_t most_wrong_requests = 8;

// A packet is sent seven times, 134 ms apart, before the path counts as failed.
constexpr uint8_t ack_timeout_exponent = 15;
constexpr uint8_t retry_count = 6;

constexpr const char* no_longer_wanted = "the program has closed the socket or handed it on";
constexpr const char* short_of_locked_memory = "the process is short of locked memory; raise `ulimit -l`";
constexpr const char* rdma_failed = "an RDMA call failed; HAWSER_LOG=error names it";

// Half is left to the program. The limit doesn't bind root.
bool may_pin(unsigned queue_pairs) {
    rlimit limit{};
    ::getrlimit(RLIMIT_MEMLOCK, &limit);
    return ::geteuid() == 0 || queue_pairs * AttachedQp::pinned_size() <= limit.rlim_cur / 2;
}

template <class Value>
bool randomise(Value& value) {
    return ::getrandom(&value, sizeof value, GRND_NONBLOCK) == sizeof value;
}

}  // namespace

Move::Obstacle Move::start() {
    if (const LockedSocket socket{socket_}; socket && socket->request == request_) {
        local_ = SocketAddress::ask(libc::getsockname.address(), socket->fds.first());
        peer_ = SocketAddress::ask(libc::getpeername.address(), socket->fds.first());
        terms_.is_client = socket->role == Role::client;
    }
    if (peer_.family() == AF_UNSPEC) {
        return {no_longer_wanted};
    }
    if (!may_pin(resources_.queue_pairs + 1)) {
        return {short_of_locked_memory};
    }
    if (!randomise(terms_.own_nonce) || !randomise(terms_.secret) || terms_.secret == 0) {
        return {"the kernel has no random numbers yet"};
    }
    if (terms_.is_client) {
        enter(Stage::listening);
        const Obstacle obstacle = bind(listener_, local_);
        return obstacle || ::rdma_listen(listener_, 1) == 0 ? obstacle : Obstacle{rdma_failed};
    }
    if (resources_.dials == most_dials) {
        return {"too many other connections are looking for their peers"};
    }
    enter(Stage::dialling);
    const Obstacle obstacle = bind(id_, local_.with_port(0));
    return obstacle ||
                   ::rdma_resolve_addr(id_, nullptr, const_cast<sockaddr*>(peer_.get()), resolve_limit) == 0
               ? obstacle
               : Obstacle{rdma_failed};
}

Move::Obstacle Move::bind(rdma_cm_id*& id, const SocketAddress& address) {
    if (::rdma_create_id(resources_.events, &id, this, RDMA_PS_TCP) != 0) {
        return {rdma_failed};
    }
    const int error = ::rdma_bind_addr(id, const_cast<sockaddr*>(address.get())) == 0 ? 0 : errno;
    if (error == EADDRINUSE) {
        return {"the RDMA port with the number of its TCP port is in use"};
    }
    if (error == EACCES) {
        return {"the process may not use the RDMA device, or a port below 1024", true};
    }
    if (error == ENODEV || error == EADDRNOTAVAIL || (error == 0 && id->verbs == nullptr)) {
        return {"no RDMA device serves its address", true};
    }
    if (error != 0) {
        return {rdma_failed};
    }
    note_device(id->verbs->cmd_fd, id->verbs->async_fd);
    if (id->verbs->device->transport_type != IBV_TRANSPORT_IB) {
        return {"iWARP shares TCP's ports; set HAWSER_PRELOAD=require at both ends to use it", true};
    }
    return {};
}

Move::Obstacle Move::react(rdma_cm_event_type event, rdma_cm_id* id, moving::Bytes data) {
    if (event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        return answer(id, data);
    }
    if (stage_ == Stage::ended) {
        return {};
    }
    switch (event) {
        case RDMA_CM_EVENT_ADDR_RESOLVED:
            return ::rdma_resolve_route(id_, resolve_limit) == 0 ? Obstacle{} : Obstacle{rdma_failed};
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            return dial();
        case RDMA_CM_EVENT_ESTABLISHED:
            if (!terms_.is_client) {
                const std::optional<moving::Greeting> reply = moving::Greeting::decode(data);
                if (!reply || reply->digest != terms_.digests.reply) {
                    return {"the RDMA peer does not hold the other end"};
                }
                terms_.peer_nonce = reply->nonce;
                queue_pair_->aim_at(*reply);
            }
            return attach();
        case RDMA_CM_EVENT_REJECTED:
            return {"the peer refused RDMA; it may not be preloaded"};
        case RDMA_CM_EVENT_ADDR_CHANGE:
        case RDMA_CM_EVENT_DEVICE_REMOVAL:
            return {"its RDMA device has changed"};
        default:
            return {"the peer can't be reached over RDMA"};
    }
}

bool Move::take_digests() {
    const LockedSocket socket{socket_};
    if (!socket || socket->request != request_) {
        return false;
    }
    terms_.digests = moving::Digests::of(socket->direction(terms_.is_client ? Way::out : Way::in).sample,
                                         socket->direction(terms_.is_client ? Way::in : Way::out).sample);
    return true;
}

Move::Obstacle Move::dial() {
    if (!take_digests()) {
        return {no_longer_wanted};
    }
    const Obstacle obstacle = create_queue_pair();
    return obstacle ? obstacle : send_greeting(::rdma_connect, terms_.digests.request);
}

Move::Obstacle Move::answer(rdma_cm_id* id, moving::Bytes data) {
    const std::optional<moving::Greeting> request = moving::Greeting::decode(data);
    const std::optional<SocketAddress> from =
        SocketAddress::parse(::rdma_get_peer_addr(id), sizeof(sockaddr_in6));
    const bool is_for_us = stage_ == Stage::listening && request && request->server_port == peer_.port() &&
                           from && from->same_host(peer_) && take_digests();
    if (is_for_us && request->digest == terms_.digests.request) {
        id_ = id;
        ::rdma_destroy_id(std::exchange(listener_, nullptr));
        enter(Stage::accepting);
        terms_.peer_nonce = request->nonce;
        if (const Obstacle obstacle = create_queue_pair()) {
            return obstacle;
        }
        queue_pair_->aim_at(*request);
        return send_greeting(::rdma_accept, terms_.digests.reply);
    }
    ::rdma_reject(id, nullptr, 0);
    ::rdma_destroy_id(id);
    const LockedSocket socket{socket_};
    if (is_for_us && socket && ++socket->wrong_requests == most_wrong_requests) {
        return {"RDMA peers keep failing to show that they hold the other end", true};
    }
    return {};
}

Move::Obstacle Move::create_queue_pair() {
    if (const char* shortage = descriptor_shortage()) {
        return {shortage};
    }
    if (resources_.queue_pairs == most_attachments) {
        return {"256 other connections of the process are on RDMA"};
    }
    if (!may_pin(resources_.queue_pairs + 1)) {
        return {short_of_locked_memory};
    }
    ibv_device_attr limits{};
    uint8_t ack_timeout = ack_timeout_exponent;
    bell_.reset(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    own_numbers_[0] = bell_ ? OwnNumber{bell_.get()} : OwnNumber{};
    if (!bell_ || ibv_query_device(id_->verbs, &limits) != 0) {
        return {rdma_failed};
    }
    note_device(id_->verbs->cmd_fd, id_->verbs->async_fd);
    ::rdma_set_option(id_, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout, sizeof ack_timeout);
    const verbs::Traits traits = verbs::Traits::of(*id_->verbs, limits);
    const auto domain =
        resources_.domains[id_->verbs].take(traits, [&]() -> base::Result<std::shared_ptr<ibv_pd>> {
            return HAWSER_TRY(verbs::create(ibv_alloc_pd, id_->verbs));
        });
    auto created =
        domain ? AttachedQp::create(*id_, *domain, traits.pooled_addressing()) : base::Errno{domain.error()};
    if (!created) {
        return {created.error() == ENOMEM || created.error() == EPERM
                    ? short_of_locked_memory
                    : "the RDMA device refused a queue pair"};
    }
    queue_pair_ = *std::move(created);
    ++resources_.queue_pairs;
    own_numbers_[1] = OwnNumber{queue_pair_->completions().fd()};
    return {};
}

Move::Obstacle Move::send_greeting(int (*send)(rdma_cm_id*, rdma_conn_param*), uint64_t digest) {
    const auto greeting =
        moving::Greeting{(terms_.is_client ? peer_ : local_).port(), digest, queue_pair_->exposed_address(),
                         queue_pair_->exposed_key(), terms_.own_nonce}
            .encode();
    rdma_conn_param parameters{.private_data = greeting.data(),
                               .private_data_len = greeting.size(),
                               .responder_resources = 1,
                               .initiator_depth = 1,
                               .retry_count = retry_count,
                               .rnr_retry_count = retry_count};
    return send(id_, &parameters) == 0 ? Obstacle{} : Obstacle{rdma_failed};
}

Move::Obstacle Move::attach() {
    ibv_qp_attr connected{};
    ibv_qp_init_attr made{};
    if (ibv_query_qp(id_->qp, &connected, IBV_QP_DEST_QPN, &made) != 0) {
        return {rdma_failed};
    }
    terms_.own_qp = id_->qp->qp_num;
    terms_.peer_qp = connected.dest_qp_num;
    terms_.exposed = queue_pair_->exposed();
    terms_.send_ring = queue_pair_->send_ring();

    const Guard table_lock{table_mutex};
    const LockedSocket socket{socket_};
    if (!socket || socket->request != request_ || !socket->holders.is_only_this_process()) {
        return {no_longer_wanted};
    }
    if (const char* obstacle = lasting_obstacle(*socket)) {
        return {obstacle, true};
    }
    const auto slot =
        std::find(attached_sockets.begin(), attached_sockets.end(), nullptr) - attached_sockets.begin();
    attachment_.emplace(*socket, terms_, *queue_pair_, bell_.get(), static_cast<unsigned>(slot));
    activity_seen_ = 0;
    enter(Stage::attached);
    return {};
}

}  // namespace hawser::preload::tcp
