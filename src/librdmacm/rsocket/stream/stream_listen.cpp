// Listening and accepting. As with TCP, handshakes finish without the program's help.
#include <sys/eventfd.h>

#include <algorithm>

#include "common/base/c_edge.hpp"
#include "common/base/fd.hpp"
#include "common/base/log.hpp"
#include "common/base/scope_exit.hpp"
#include "librdmacm/rsocket/stream/stream_socket.hpp"

namespace hawser::rsocket {
namespace {

// Each answered request locks memory, so the backlog bounds them. Further requests wait unanswered,
// which costs little, and past that they are refused.
constexpr int least_backlog = 32;
constexpr int greatest_backlog = 4096;
constexpr size_t most_unanswered = 1024;

constexpr std::chrono::seconds handshake_limit{20};
constexpr std::chrono::seconds handshake_check{1};

// The client of a request that has waited may be gone. It is worth a kernel command to find out.
constexpr std::chrono::milliseconds doubtful_age{100};

// Behind requests this old, the newest goes first: after a flood it is the likeliest to have a client.
constexpr std::chrono::seconds stale_age{10};

}  // namespace

base::Status StreamSocket::listen(int backlog) {
    const Lock lock = HAWSER_TRY(enter());
    if (state_ == State::fresh) {
        auto queues = std::make_unique<Backlog>();
        HAWSER_TRY(network_.run([&] { return start_listening(); }));
        backlog_ = std::move(queues);
        state_ = State::listening;
        connect_unreported_ = false;
        error_ = 0;
    } else if (state_ != State::listening) {
        return base::Errno{EINVAL};
    }
    backlog_->limit = backlog < 0 ? greatest_backlog : std::clamp(backlog, least_backlog, greatest_backlog);
    answer_requests();
    return {};
}

base::Status StreamSocket::start_listening() {
    HAWSER_TRY(id_ ? refresh_binding() : bind_id(bound_.value_or(SocketAddress::wildcard(family()))));
    if (id_->verbs != nullptr) {  // otherwise it listens on every device
        failover_.open(weak_from_this());
    }
    return id_->listen(most_unanswered);
}

bool StreamSocket::follow_addresses() {
    return state_ != State::listening ||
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
    HAWSER_TRY(id_->listen(most_unanswered));
    undo.dismiss();
    HAWSER_LOG(info, "the rsocket at %s listens again, since its address has moved", local_.text().c_str());
    return {};
}

void StreamSocket::on_request(ServiceEvent& event) {
    const auto child = std::make_shared<StreamSocket>(family(), SocketNetwork{});
    const base::Status taken = backlog_->unanswered.size() < most_unanswered
                                   ? child->take_request(*this, event)
                                   : base::Errno{ENOBUFS};
    if (!taken) {
        HAWSER_LOG(error, "refused a connection from %s: %s",
                   SocketAddress{&event.request->route.addr.dst_addr}.text().c_str(),
                   taken.error() == EPROTO ? "it is no rsocket" : "too many are waiting");
        static_cast<void>(event.request->reject(nullptr, 0));
        return;
    }
    child->listener_ = std::static_pointer_cast<StreamSocket>(shared_from_this());
    backlog_->unanswered.push_back(child);
    answer_requests();
    publish(options_.defers_accept != 0 ? POLLIN | POLLRDNORM : 0);
}

base::Status StreamSocket::take_request(const StreamSocket& listener, ServiceEvent& event) {
    const Lock lock{mutex_};
    const size_t prefix = family() == AF_IB ? StreamGreeting::af_ib_request_prefix : 0;
    const auto theirs = StreamGreeting::decode(event.private_data().subspan(std::min(prefix, event.data_size)));
    if (!theirs) {
        return base::Errno{EPROTO};
    }
    options_ = listener.options_;
    HAWSER_TRY(enter_service());
    id_ = std::move(event.request);
    ticket_.adopt(*id_);
    state_ = State::requested;
    requested_at_ = base::Clock::now();
    traits_ = &verbs::TransportTraits::of(id_->verbs);
    local_ = SocketAddress{&id_->route.addr.src_addr};
    peer_ = SocketAddress{&id_->route.addr.dst_addr};
    request_ = *theirs;
    reply_ = {
        .responder_resources = std::min(event.responder_resources, id_->device()->max_responder_resources()),
        .initiator_depth = std::min(event.initiator_depth, id_->device()->max_initiator_depth()),
        .flow_control = 1,
        .rnr_retry_count = 7};
    return {};
}

base::Status StreamSocket::answer() {
    const Lock lock{mutex_};
    if (state_ != State::requested) {
        return base::Errno{ECONNABORTED};
    }
    const base::Status answered = base::guarded([&]() -> base::Status {
        if (base::Clock::now() - requested_at_ > doubtful_age && DataPath::peer_gave_up(*id_)) {
            return base::Errno{ECONNABORTED};
        }
        connection_ = HAWSER_TRY(DataPath::create(*id_, options_.sizes));
        connection_->meet(request_);
        if (!traits_->acceptor_may_send_first) {
            connection_->mute();
        }
        // An iWARP accept can't be withdrawn: trying blocks, or hits a BUG() in the kernel.
        give_up_at_ = traits_->can_withdraw_handshake ? base::Deadline::after(handshake_limit)
                                                      : base::Deadline::never();
        ticket_.call_at(give_up_at_);
        const auto greeting = connection_->greeting().encode();
        rdma_conn_param reply = reply_;
        reply.private_data = greeting.data();
        reply.private_data_len = greeting.size();
        return id_->accept(&reply);
    });
    if (answered) {
        state_ = State::accepting;
    } else {
        static_cast<void>(id_->reject(nullptr, 0));
        fail_set_up(answered.error());
    }
    return answered;
}

void StreamSocket::answer_requests() {
    Backlog& backlog = *backlog_;
    std::erase_if(backlog.answered, [](const std::shared_ptr<StreamSocket>& child) {
        const Lock lock{child->mutex_};
        return child->broken_;  // its handshake failed, or its time ran out
    });
    while (options_.defers_accept == 0 && !backlog.unanswered.empty() &&
           backlog.answered.size() + backlog.established.size() < backlog.limit) {
        const bool stale = base::Clock::now() - backlog.unanswered.front()->requested_at_ > stale_age;
        backlog.answered.splice(backlog.answered.end(), backlog.unanswered,
                                stale ? std::prev(backlog.unanswered.end()) : backlog.unanswered.begin());
        if (!backlog.answered.back()->answer()) {
            backlog.answered.pop_back();
        }
    }
    if (!backlog.answered.empty() && !backlog.unanswered.empty()) {
        ticket_.call_at(base::Deadline::after(handshake_check));
    }
    publish();
}

// The program gets a connection only when that can take a send, so a muted one stays in the backlog.
void StreamSocket::report_to_listener() {
    Lock lock{mutex_};
    if (state_ != State::connected || (live() && connection_->muted())) {
        return;
    }
    const std::shared_ptr<StreamSocket> listener = std::exchange(listener_, {}).lock();
    const bool established = !broken_;
    lock.unlock();
    if (listener) {
        listener->on_settled(std::static_pointer_cast<StreamSocket>(shared_from_this()), established);
    }
}

void StreamSocket::on_settled(const std::shared_ptr<StreamSocket>& child, bool established) {
    const Lock lock{mutex_};
    if (state_ != State::listening) {
        return;
    }
    std::erase(backlog_->unanswered, child);
    auto& answered = backlog_->answered;
    if (const auto place = std::find(answered.begin(), answered.end(), child);
        place != answered.end() && established) {
        backlog_->established.splice(backlog_->established.end(), answered, place);
        publish(POLLIN | POLLRDNORM);
    }
    answer_requests();
}

bool StreamSocket::has_connection() const {
    return !backlog_->established.empty() || (options_.defers_accept != 0 && !backlog_->unanswered.empty());
}

// Null if the one that was next in line could not be answered.
std::shared_ptr<StreamSocket> StreamSocket::next_connection() {
    const bool deferred = backlog_->established.empty();
    auto& queue = deferred ? backlog_->unanswered : backlog_->established;
    std::shared_ptr<StreamSocket> child = std::move(queue.front());
    queue.pop_front();
    if (deferred && !child->answer()) {
        child.reset();
    }
    answer_requests();
    return child;
}

base::Result<int> StreamSocket::accept(int flags, SocketAddress& peer) {
    CallSignals signals;
    Lock lock = HAWSER_TRY(enter());
    Patience patience = patience_for(0, options_.receive_timeout, signals);
    while (state_ == State::listening) {
        if (!has_connection()) {
            HAWSER_TRY(await(lock, POLLIN, patience));
            continue;
        }
        // The descriptor first, so that a shortage of them leaves the connection waiting.
        base::Fd handle = HAWSER_TRY(base::Fd::adopt(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
        if (const std::shared_ptr<StreamSocket> child = next_connection()) {
            lock.unlock();
            child->set_flags(flags);
            peer = child->peer_.as_seen_by(family());
            table::insert(handle.get(), Kind::socket, child);
            return handle.release();
        }
    }
    return take_error(EINVAL);
}

// Connections that the program has not taken are reset, as TCP's are.
void StreamSocket::stop_listening() {
    const std::unique_ptr<Backlog> backlog = std::move(backlog_);
    state_ = State::fresh;
    drop_id();
    if (!backlog) {
        return;
    }
    auto& children = backlog->established;
    children.splice(children.end(), backlog->answered);
    children.splice(children.end(), backlog->unanswered);
    base::Deadline ending_limit = base::Deadline::never();  // one for all, however many peers are silent
    for (const std::shared_ptr<StreamSocket>& child : children) {
        const Lock lock{child->mutex_};
        if (child->state_ == State::requested) {
            static_cast<void>(child->id_->reject(nullptr, 0));
        }
        child->options_.linger = {1, 0};
        child->mark_closed();
        ending_limit = child->start_closing();
    }
    for (const std::shared_ptr<StreamSocket>& child : children) {
        Lock lock{child->mutex_};
        child->finish_closing(lock, ending_limit);
    }
}

}  // namespace hawser::rsocket
