#include "cxx/endpoint.hpp"

#include <algorithm>

#include "cxx/connect_call.hpp"
#include "cxx/teardown.hpp"

namespace hawser::cxx {
namespace {

// What the InfiniBand CM's messages have room for. On iWARP the length is one byte, and
// the software driver wraps it when it adds four bytes of its own.
constexpr size_t most_request_data = 56;
constexpr size_t most_accept_data = 196;
constexpr size_t most_reject_data = 148;
constexpr size_t most_iwarp_data = 251;

// Without data, a reject may only mean that the peer listens on another of its addresses.
bool is_considered_answer(const Error& error) {
    const Bytes data = error.peer_data();
    return std::any_of(data.begin(), data.end(), [](std::byte byte) { return byte != std::byte{}; });
}

// The kernel sends one of these rejects for a client that has destroyed its id or ended.
bool is_withdrawal(const CmEvent& event) {
    constexpr int reason_timeout = 4;
    constexpr int reason_program = 28;
    return event.type == RDMA_CM_EVENT_REJECTED &&
           (event.status == reason_timeout || event.status == reason_program);
}

// No event tells of a request whose client has gone, but the kernel stops giving its QP's attributes.
bool is_withdrawn(const CmId& request) {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT};
    int mask = 0;
    return rdma_init_qp_attr(request.get(), &attributes, &mask) != 0 && errno == EINVAL;
}

Error withdrawn_request_error(const Site& site) {
    return make_error(std::errc::connection_aborted, site,
                      "the peer gave up, or its program ended, before the connection was made",
                      "answer requests sooner, or give the peer a later deadline");
}

Error peer_gone_error(const Site& site) {
    return make_error(std::errc::connection_reset, site,
                      "the peer closed the connection, or its program ended");
}

}  // namespace

Endpoint::Endpoint(std::shared_ptr<Reactor> reactor)
    : reactor_(std::move(reactor)),
      next_address_(*reactor_, [this] { on_failure(interruption(std::errc::timed_out)); }),
      end_job_(*reactor_, [this] { deliver_ending(); }),
      removal_job_(*reactor_, [this] { release_id(); }) {}

Endpoint::Endpoint(std::shared_ptr<Reactor> reactor, CmId id, const CmEvent& request)
    : Endpoint(std::move(reactor)) {
    state_ = State::requested;
    local_ = id.local_address();
    peer_ = id.peer_address();
    peer_data_.assign(request.data().begin(), request.data().end());
    peer_initiator_depth_ = request.param.conn.initiator_depth;
    peer_responder_resources_ = request.param.conn.responder_resources;
    id_ = std::move(id);
    id_.set_handler(this);
}

Endpoint::~Endpoint() {
    // Elsewhere destroying the id tells the peer, and saves a QP transition.
    if (id_ && id_.is_iwarp()) {
        disconnect();
    }
    release_id();
}

Result<std::unique_ptr<Endpoint>> Endpoint::connect(std::shared_ptr<Reactor> reactor, std::string_view target,
                                                    const Settings& settings, Clock::time_point deadline,
                                                    EndpointObserver& observer) noexcept {
    HAWSER_CHECK(check_ranges(settings, Step::connect));
    return or_out_of_memory(Step::connect, [&]() -> Result<std::unique_ptr<Endpoint>> {
        auto self = std::make_unique<Endpoint>(std::move(reactor));
        self->observer_ = &observer;
        self->settings_ = settings;
        ResolverObserver& as_observer = *self;
        self->resolver_ = std::make_unique<Resolver>(*self->reactor_, RDMA_PS_TCP, self->settings_,
                                                     self->times_, as_observer);
        HAWSER_CHECK(self->resolver_->start(target, deadline));
        return self;
    });
}

void Endpoint::on_route(CmId id) {
    id_ = std::move(id);
    id_.set_handler(this);
    local_ = id_.local_address();
    peer_ = id_.peer_address();
    state_ = State::connecting;
    const Result<> sent = or_out_of_memory(Step::connect, [this] { return send_request(); });
    if (sent) {
        next_address_.set(resolver_->turn_ends());
    } else {
        on_failure(sent.error());
    }
}

void Endpoint::on_no_route(const Error& why) {
    end(why);
}

Result<> Endpoint::make_queues() {
    times_.begin(Step::create_queues);
    ibv_context* context = id_.get()->verbs;
    domain_ =
        HAWSER_CHECK(settings_.private_domain ? Domain::create_private(context) : Domain::shared(context));
    HAWSER_CHECK(
        queue_pair_.create(*reactor_, id_.get(), *domain_, settings_, *observer_, site(Step::create_queues)));
    HAWSER_CHECK(observer_->on_prepare());
    times_.end();
    return ending_ ? Result<>{*ending_} : Result<>{};
}

Result<> Endpoint::send_request() {
    HAWSER_CHECK(make_queues());
    rdma_conn_param wanted = HAWSER_CHECK(parameters(Step::connect));
    may_read_ = wanted.initiator_depth != 0;
    times_.begin(Step::connect);
    if (const base::Status called = call_connect(wanted); !called) {
        return call_error(called.error(), site(Step::connect));
    }
    awaiting_reply_ = true;
    return {};
}

base::Status Endpoint::call_connect(rdma_conn_param& wanted) {
    teardown_ = id_.is_iwarp() ? &reactor_->service<Teardown>() : nullptr;
    remains_ = id_.is_iwarp() ? std::make_unique<AbandonedRequest>() : nullptr;
    if (!domain_->is_soft_iwarp()) {
        return rdma_connect(id_.get(), &wanted) == 0 ? base::Status{} : base::last_errno();
    }
    connect_call_ = std::make_unique<ConnectCall>(*reactor_, [this](int error) {
        awaiting_reply_ = false;
        on_failure(call_error(error, site(Step::connect)));
    });
    return connect_call_->start(id_.get(), wanted);
}

Result<> Endpoint::check_private_data(size_t size, Step step) const noexcept {
    size_t limit = step == Step::connect ? most_request_data : most_accept_data;
    limit = step == Step::close ? most_reject_data : limit;
    limit = id_ && id_.is_iwarp() ? most_iwarp_data : limit;
    if (size > limit) {
        return private_data_error(size, limit, site(step == Step::close ? Step::accept : step));
    }
    return {};
}

Result<rdma_conn_param> Endpoint::parameters(Step step) const {
    HAWSER_CHECK(check_private_data(settings_.private_data.size(), step));
    const ibv_device_attr& limits = domain_->limits();
    const auto most =
        static_cast<unsigned>(std::min({limits.max_qp_rd_atom, limits.max_qp_init_rd_atom, 254}));
    if (settings_.read_depth > most) {
        return format_error(std::errc::invalid_argument, site(step), "ask for less",
                            "read_depth is %u, and this device allows %u", *settings_.read_depth, most);
    }
    const auto depth = static_cast<uint8_t>(settings_.read_depth.value_or(most));
    return rdma_conn_param{
        .private_data = settings_.private_data.data(),
        .private_data_len = static_cast<uint8_t>(settings_.private_data.size()),
        .responder_resources = step == Step::accept ? std::min(depth, peer_responder_resources_) : depth,
        .initiator_depth = step == Step::accept ? std::min(depth, peer_initiator_depth_) : depth,
        .retry_count = static_cast<uint8_t>(settings_.retry_count),
        .rnr_retry_count = static_cast<uint8_t>(settings_.rnr_retry_count),
    };
}

Result<> Endpoint::check_unanswered() const noexcept {
    if (reactor_->inherited()) {
        return inherited_error(Step::accept);
    }
    if (state_ != State::requested) {
        return make_error(std::errc::invalid_argument, site(Step::accept),
                          "there is no request left to answer");
    }
    return {};
}

Result<> Endpoint::prepare(const Settings& settings, EndpointObserver& observer) noexcept {
    HAWSER_CHECK(check_unanswered());
    HAWSER_CHECK(check_ranges(settings, Step::accept));
    Result<> prepared = or_out_of_memory(Step::create_queues, [&]() -> Result<> {
        settings_ = settings;
        observer_ = &observer;
        HAWSER_CHECK(id_.apply(settings_, site(Step::accept)));
        return make_queues();
    });
    if (!prepared) {
        queue_pair_.destroy();
        observer_ = nullptr;
        if (prepared.error() == std::errc::invalid_argument && is_withdrawn(id_)) {
            return withdrawn_request_error(site(Step::accept));
        }
    }
    return prepared;
}

Result<> Endpoint::accept() noexcept {
    HAWSER_CHECK(check_unanswered());
    rdma_conn_param wanted = HAWSER_CHECK(parameters(Step::accept));
    may_read_ = wanted.initiator_depth != 0;
    times_.begin(Step::accept);
    if (rdma_accept(id_.get(), &wanted) != 0) {
        if (errno == EINVAL || errno == ECONNRESET) {
            return withdrawn_request_error(site(Step::accept));
        }
        return call_error(errno, site(Step::accept));
    }
    state_ = State::accepting;
    return {};
}

Result<> Endpoint::reject(Bytes data) noexcept {
    HAWSER_CHECK(check_unanswered());
    HAWSER_CHECK(check_private_data(data.size(), Step::close));
    // It fails only if the peer has given up already, which serves as well.
    rdma_reject(id_.get(), data.data(), static_cast<uint8_t>(data.size()));
    state_ = State::ended;
    return {};
}

void Endpoint::on_cm_event(const CmEvent& event) {
    if (event.type == RDMA_CM_EVENT_ADDR_CHANGE || event.type == RDMA_CM_EVENT_TIMEWAIT_EXIT) {
        return;
    }
    connect_call_.reset();
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        end(event.error(site(state_ == State::connecting ? Step::connect : Step::wait)));
        // The observer may post to the QP until it has heard, so that goes afterwards.
        device_removed_ = true;
        id_.set_handler(nullptr);
        removal_job_.schedule();
        return;
    }
    awaiting_reply_ = false;
    if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
        on_established(event);
    } else if (event.type == RDMA_CM_EVENT_DISCONNECTED) {
        on_disconnected(event);
    } else if ((established() || state_ == State::disconnecting) && is_withdrawal(event)) {
        // A server that goes before our confirmation reaches it rejects instead of disconnecting.
        on_failure(peer_gone_error(site(Step::wait)));
    } else if (state_ == State::accepting && is_withdrawal(event)) {
        on_failure(withdrawn_request_error(site(Step::accept)));
    } else {
        on_failure(event.error(site(state_ == State::connecting ? Step::connect : Step::accept)));
    }
}

void Endpoint::on_established(const CmEvent& event) {
    if (state_ == State::connecting) {
        try {
            peer_data_.assign(event.data().begin(), event.data().end());
        } catch (const std::bad_alloc&) {
            end({std::errc::not_enough_memory, Step::connect});
            release_id();
            return;
        }
        // iWARP's drivers differ on which depth the event has where.
        may_read_ = may_read_ && (id_.is_iwarp() || event.param.conn.initiator_depth != 0);
    } else if (state_ != State::accepting) {
        // Before the peer had confirmed the accept, the InfiniBand CM ignored our disconnect.
        if (state_ == State::disconnecting && !id_.is_iwarp()) {
            send_disconnect();
        }
        return;
    }
    state_ = State::established;
    times_.end();
    next_address_.cancel();
    resolver_.reset();
    observer_->on_established();
}

void Endpoint::on_disconnected(const CmEvent& event) {
    const State before = state_;
    disconnect();
    if (event.status == -ETIMEDOUT) {
        end(call_error(ETIMEDOUT, site(Step::close)));
    } else {
        end(peer_gone_error(site(Step::wait)));
    }
    // A quick peer's goodbye can overtake its confirmation.
    if (before == State::accepting) {
        observer_->on_established();
    }
}

void Endpoint::on_failure(const Error& why) {
    if (state_ != State::connecting) {
        queue_pair_.stop();
        end(why);
        return;
    }
    next_address_.cancel();
    release_id();
    if (is_considered_answer(why)) {
        end(why);
    } else {
        state_ = State::resolving;
        resolver_->next(why);
    }
}

void Endpoint::end(const Error& why) {
    if (state_ == State::ended) {
        return;
    }
    state_ = State::ended;
    ending_ = why;
    next_address_.cancel();
    queue_pair_.collect_completions();
    end_job_.schedule();
}

void Endpoint::deliver_ending() {
    if (observer_ != nullptr) {
        observer_->on_ended(Error{*ending_});
    }
}

void Endpoint::disconnect() noexcept {
    if (!can_send() || reactor_->inherited()) {
        return;
    }
    state_ = State::disconnecting;
    send_disconnect();
}

void Endpoint::send_disconnect() noexcept {
    if (rdma_disconnect(id_.get()) == 0) {
        return;
    }
    queue_pair_.stop();
    // On iWARP it fails once the peer has closed, and the event is on its way. Elsewhere the peer has
    // not been told, so no answer will come.
    if (rdma_disconnect(id_.get()) != 0 && !id_.is_iwarp()) {
        end(call_error(errno, site(Step::close)));
    }
}

void Endpoint::fence() noexcept {
    if (state_ == State::resolving || state_ == State::connecting || state_ == State::requested) {
        end(interruption(std::errc::operation_canceled));
        resolver_.reset();
        release_id();
        return;
    }
    disconnect();
    queue_pair_.destroy();
}

void Endpoint::release_id() noexcept {
    if (std::exchange(awaiting_reply_, false) && remains_ && id_ && qp() != nullptr &&
        !reactor_->inherited()) {
        release_in_background();
        return;
    }
    connect_call_.reset();
    queue_pair_.destroy();
    if (device_removed_ && id_ && domain_) {
        std::move(id_).leave_with(*domain_);
    }
    id_ = {};
}

void Endpoint::release_in_background() noexcept {
    remains_->device_removed = device_removed_;
    remains_->domain = domain_;
    remains_->qp = queue_pair_.release();
    if (connect_call_) {
        connect_call_->abandon();
        remains_->call = std::move(connect_call_);
    }
    id_.set_handler(nullptr);
    remains_->id = std::move(id_);
    teardown_->take(std::move(remains_));
}

Error Endpoint::interruption(std::errc why) const noexcept {
    if (state_ == State::resolving && resolver_) {
        return resolver_->interruption(why);
    }
    if (ending_) {
        return *ending_;
    }
    const Site where = site(state_ == State::connecting ? Step::connect : Step::accept);
    return unanswered_error(why, where);
}

}  // namespace hawser::cxx
