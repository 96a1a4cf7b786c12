#include "libhawser/connect/endpoint.hpp"

#include <algorithm>

#include "common/verbs/muted_sends.hpp"

namespace hawser::detail {
namespace {

// Soft-RoCE takes 7 for "for ever", so a send to a dead host would never fail. The peer gets our value.
constexpr unsigned default_retry_count = 6;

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

// The kernel stops giving a QP's attributes once its request has been withdrawn, refused or timed out.
bool is_over(const CmId& request) {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT};
    int mask = 0;
    return rdma_init_qp_attr(request.get(), &attributes, &mask) != 0 && errno == EINVAL;
}

Error withdrawn_request_error(const Site& site) {
    return make_error(std::errc::connection_aborted, site,
                      "the peer gave up, or its program ended, before the connection was made",
                      "answer requests sooner, or give the peer a later deadline");
}

}  // namespace

Endpoint::Endpoint(std::shared_ptr<Reactor> reactor)
    : reactor_(std::move(reactor)),
      call_failed_(*reactor_, [this] { on_call_failed(); }),
      next_address_(*reactor_, [this] { on_failure(interruption(std::errc::timed_out)); }),
      end_job_(*reactor_, [this] { deliver_ending(); }),
      removal_job_(*reactor_, [this] { release_id(); }) {}

Endpoint::Endpoint(std::shared_ptr<Reactor> reactor, CmId id, const CmEvent& request)
    : Endpoint(std::move(reactor)) {
    state_ = State::requested;
    passive_ = true;
    local_ = id.local_address();
    peer_ = id.peer_address();
    peer_data_.assign(request.data().begin(), request.data().end());
    peer_initiator_depth_ = request.param.conn.initiator_depth;
    peer_responder_resources_ = request.param.conn.responder_resources;
    id_ = std::move(id);
    id_.set_handler(this);
}

Result<std::unique_ptr<Endpoint>> Endpoint::connect(std::shared_ptr<Reactor> reactor, std::string_view target,
                                                    const ConnectSettings& settings,
                                                    Clock::time_point deadline,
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
    domain_ = settings_.group ? HAWSER_CHECK(settings_.group->join(context, local_)) : nullptr;
    const Site where = site(Step::create_queues);
    if (UnboundQp supplied = HAWSER_CHECK(observer_->supply_qp(domain_)); supplied.native) {
        domain_ = supplied.domain;
        HAWSER_CHECK(queue_pair_.adopt(std::move(supplied), id_.get(), *observer_, where));
    } else {
        if (!domain_) {
            domain_ = HAWSER_CHECK(Domain::open(context, settings_.domain));
        }
        HAWSER_CHECK(queue_pair_.create(*reactor_, id_.get(), *domain_, settings_, *observer_, where));
    }
    HAWSER_CHECK(observer_->on_prepare());
    times_.end();
    return ending_ ? Result<>{*ending_} : Result<>{};
}

// Set after the route, it holds for this end's QP alone.
Result<> Endpoint::shorten_ack_timeout(Step step) const {
    if (!settings_.longest_ack_timeout || !id_.traits().has_fixed_path) {
        return {};
    }
    ibv_qp_attr ready{.qp_state = IBV_QPS_RTS};
    int mask = 0;
    if (step == Step::accept && rdma_init_qp_attr(id_.get(), &ready, &mask) != 0) {
        return call_error(errno, site(step));
    }
    const unsigned current =
        step == Step::accept
            ? ready.timeout
            : settings_.ack_timeout.value_or(id_.get()->route.path_rec->packet_life_time + 1);
    // 0 means never. The peer's ACK delay can raise the path's value by one.
    if (current != 0 && current < *settings_.longest_ack_timeout) {
        return {};
    }
    return id_.set_option(RDMA_OPTION_ID_ACK_TIMEOUT, static_cast<uint8_t>(*settings_.longest_ack_timeout),
                          site(step));
}

Result<> Endpoint::send_request() {
    HAWSER_CHECK(shorten_ack_timeout(Step::connect));
    HAWSER_CHECK(make_queues());
    rdma_conn_param wanted = HAWSER_CHECK(parameters(Step::connect));
    may_read_ = wanted.initiator_depth != 0;
    times_.begin(Step::connect);
    if (const base::Status called = call_connect(wanted); !called) {
        return call_error(called.error(), site(Step::connect));
    }
    return {};
}

base::Status Endpoint::call_connect(rdma_conn_param& wanted) {
    const auto connect = [id = id_.get()](rdma_conn_param& parameters) {
        return rdma_connect(id, &parameters) == 0 ? base::Status{} : base::last_errno();
    };
    if (id_.traits().can_withdraw_handshake) {
        return connect(wanted);
    }
    iwarp_request_ = HAWSER_TRY(
        verbs::IwarpRequest::send(wanted, {connect, [this] { call_failed_.raise(); }, prepare_remains()}));
    return {};
}

void Endpoint::on_call_failed() {
    if (const int error = iwarp_request_ ? iwarp_request_->failure() : 0; error != 0) {
        iwarp_request_.reset();
        if (error == EADDRINUSE && resolver_->chooses_port() &&
            ++ports_tried_ < verbs::IwarpRequest::port_choices) {
            next_address_.cancel();
            release_id();
            state_ = State::resolving;
            resolver_->begin_address();
        } else {
            on_failure(call_error(error, site(Step::connect)));
        }
    }
}

Result<> Endpoint::check_private_data(size_t size, Step step) const noexcept {
    const verbs::TransportTraits& traits = id_.traits();
    size_t limit = step == Step::connect ? traits.most_request_data : traits.most_accept_data;
    limit = step == Step::close ? traits.most_reject_data : limit;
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
        .retry_count = static_cast<uint8_t>(settings_.retry_count.value_or(default_retry_count)),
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

Result<> Endpoint::prepare(const ConnectSettings& settings, EndpointObserver& observer) noexcept {
    HAWSER_CHECK(check_unanswered());
    HAWSER_CHECK(check_ranges(settings, Step::accept));
    Result<> prepared = or_out_of_memory(Step::create_queues, [&]() -> Result<> {
        settings_ = settings;
        observer_ = &observer;
        HAWSER_CHECK(id_.apply(settings_, site(Step::accept)));
        HAWSER_CHECK(shorten_ack_timeout(Step::accept));
        return make_queues();
    });
    if (!prepared) {
        queue_pair_.destroy();
        observer_ = nullptr;
        if (prepared.error() == std::errc::invalid_argument && is_over(id_)) {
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
    if (verbs::send_handshake(id_.traits(), [&] { return rdma_accept(id_.get(), &wanted); }) != 0) {
        if (errno == EINVAL || errno == ECONNRESET) {
            return withdrawn_request_error(site(Step::accept));
        }
        return call_error(errno, site(Step::accept));
    }
    state_ = State::accepting;
    return {};
}

Result<> Endpoint::release_request(CmId& id, CmEvent& request) noexcept {
    HAWSER_CHECK(id_.leave_loop(*reactor_, site(Step::accept)));
    request.private_data_size =
        std::ranges::copy(peer_data_, request.private_data.begin()).out - request.private_data.begin();
    request.param.conn = {.responder_resources = peer_responder_resources_,
                          .initiator_depth = peer_initiator_depth_};
    id = std::move(id_);
    state_ = State::ended;
    return {};
}

Result<> Endpoint::reject(Bytes data) noexcept {
    HAWSER_CHECK(check_unanswered());
    HAWSER_CHECK(check_private_data(data.size(), Step::close));
    id_.reject(data);
    state_ = State::ended;
    return {};
}

void Endpoint::on_cm_event(const CmEvent& event) {
    if (event.type == RDMA_CM_EVENT_TIMEWAIT_EXIT) {
        return;
    }
    if (is_path_change(event)) {
        // The kernel repeats the messages of a handshake or a disconnect, and reports if they go unanswered.
        if (established()) {
            observer_->on_path_changed();
        }
        return;
    }
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {  // which leaves an iWARP request open
        on_removal(event);
        return;
    }
    iwarp_request_.reset();
    if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
        on_established(event);
    } else if (event.type == RDMA_CM_EVENT_DISCONNECTED) {
        on_disconnected(event);
    } else if ((established() || state_ == State::disconnecting) && is_withdrawal(event)) {
        // A server that goes before our confirmation reaches it rejects instead of disconnecting.
        on_failure(peer_gone_error());
    } else if (state_ == State::accepting && is_withdrawal(event)) {
        on_failure(withdrawn_request_error(site(Step::accept)));
    } else if (state_ == State::connecting && event.type == RDMA_CM_EVENT_CONNECT_ERROR &&
               id_.traits().disconnects_by_message && is_over(id_)) {
        on_failure(make_error(std::errc::connection_refused, site(Step::connect),
                              "the peer accepted, and then gave up or ended before its answer was read"));
    } else {
        on_failure(event.error(site(state_ == State::connecting ? Step::connect : Step::accept)));
    }
}

// On RoCE, a change of the peer's neighbour entry gives the side that connects the same event as a request
// that has timed out.
bool Endpoint::is_path_change(const CmEvent& event) const {
    if (event.type != RDMA_CM_EVENT_UNREACHABLE || passive_ || !id_.traits().has_fixed_path) {
        return event.type == RDMA_CM_EVENT_ADDR_CHANGE;
    }
    return state_ != State::connecting || !is_over(id_);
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
        may_read_ =
            may_read_ && (!id_.traits().reply_gives_read_depths || event.param.conn.initiator_depth != 0);
    } else if (state_ != State::accepting) {
        // Before the peer had confirmed the accept, the InfiniBand CM ignored our disconnect.
        if (state_ == State::disconnecting && id_.traits().disconnects_by_message) {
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

}  // namespace hawser::detail
