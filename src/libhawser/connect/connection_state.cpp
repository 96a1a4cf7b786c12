#include "libhawser/connect/connection_state.hpp"

#include "common/verbs/muted_sends.hpp"

namespace hawser::detail {
namespace {

// Receives complete in order. The rest are numbered, since soft iWARP lets them overtake a read.
constexpr uint64_t receive_id = uint64_t{1} << 63;
constexpr uint64_t probe_id = receive_id + 1;
constexpr uint64_t first_transmission_id = receive_id + 2;

// An entry's length has 31 bits on some devices. A longer receive just uses less of its buffer.
constexpr size_t longest_entry = INT32_MAX;
constexpr size_t length_that_every_port_takes = size_t{1} << 20;

ibv_sge scatter_entry(const Slice& slice) {
    return {reinterpret_cast<uintptr_t>(slice.data()),
            static_cast<uint32_t>(std::min(slice.size(), longest_entry)), slice.local_key()};
}

ibv_wr_opcode opcode_for(Step step) {
    if (step == Step::send) {
        return IBV_WR_SEND;
    }
    return step == Step::read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
}

// Closed by the peer, or by this program.
bool is_orderly(const Error& ending) {
    return ending == std::errc::connection_reset || ending == std::errc::not_connected;
}

}  // namespace

ConnectionState::ConnectionState(std::shared_ptr<Reactor> reactor)
    : reactor_(std::move(reactor)),
      completions_(*reactor_, Step::wait,
                   [this](auto& waiter, std::errc why) {
                       completions_.finish(waiter, interruption_error(why, endpoint_->site(Step::wait)));
                   }),
      closed_waiters_(*reactor_, Step::wait,
                      [this](auto& waiter, std::errc why) {
                          closed_waiters_.finish(waiter,
                                                 interruption_error(why, endpoint_->site(Step::wait)));
                      }),
      close_waiters_(
          *reactor_, Step::close,
          [this](auto& waiter, std::errc why) { close_waiters_.finish(waiter, abandon_close(why)); }),
      settle_job_(*reactor_, [this] { on_ended(Error{*failure_}); }) {}

Operation<Connection> ConnectionState::connect(const std::shared_ptr<Reactor>& reactor,
                                               std::string_view target, const ConnectSettings& settings,
                                               const Until& until) {
    auto made = or_out_of_memory(Step::connect, [&]() -> Result<std::shared_ptr<ConnectionState>> {
        auto session = std::make_shared<ConnectionState>(reactor);
        session->endpoint_ =
            HAWSER_CHECK(Endpoint::connect(reactor, target, settings, until.deadline(), *session));
        return session;
    });
    return made ? (*made)->hand_over_when_established(Step::connect, until)
                : ready<Connection>(*reactor, made.error());
}

Result<std::shared_ptr<ConnectionState>> ConnectionState::prepare(std::unique_ptr<Endpoint>& request,
                                                                  const ConnectSettings& settings) noexcept {
    HAWSER_CHECK(request->check_private_data(settings.private_data.size(), Step::accept));
    return or_out_of_memory(Step::accept, [&]() -> Result<std::shared_ptr<ConnectionState>> {
        auto session = std::make_shared<ConnectionState>(request->reactor());
        HAWSER_CHECK(request->prepare(settings, *session));
        session->endpoint_ = std::move(request);
        return session;
    });
}

Operation<Connection> ConnectionState::hand_over_when_established(Step step, const Until& until) {
    Operation<Connection> operation = handed_over_.start(*reactor_, step);
    if (handed_over_.pending()) {
        self_ = shared_from_this();
        handed_over_.limit(until, [this](std::errc why) {
            const auto last = std::move(self_);
            handed_over_.complete(endpoint_->interruption(why));
        });
    }
    return operation;
}

Operation<Connection> ConnectionState::accept_and_hand_over(const Until& until) {
    if (const Result<> answered = endpoint_->accept(); !answered) {
        return ready<Connection>(*reactor_, answered.error());
    }
    return hand_over_when_established(Step::accept, until);
}

Operation<> ConnectionState::accept(const Until& until) {
    if (const Result<> answered = endpoint_->accept(); !answered) {
        return ready<void>(*reactor_, answered.error());
    }
    Operation<> operation = accepted_.start(*reactor_, Step::accept);
    accepted_.limit(until, [this](std::errc why) {
        const Error error = endpoint_->interruption(why);
        endpoint_->fence();
        settle(error);
    });
    return operation;
}

Result<> ConnectionState::on_prepare() {
    if (!endpoint_ || !endpoint_->settings().before_connect) {
        return {};
    }
    fail_transfers(
        make_error(std::errc::operation_canceled, {Step::connect}, "the next address is being tried"));
    failure_.reset();
    auto lent = Access::make<Connection>(shared_from_this());
    return call_hook(endpoint_->site(Step::connect),
                     [&] { return endpoint_->settings().before_connect(lent); });
}

void ConnectionState::on_established() {
    accepted_.complete({});
    if (self_) {
        handed_over_.complete(Access::make<Connection>(std::move(self_)));
    }
}

// An empty write needs nothing of the peer's program, and fails if its device can't be reached.
void ConnectionState::on_path_changed() {
    if (failure_ || endpoint_->queue_pair().has_foreign_queues() ||
        !endpoint_->domain()->traits().has_fixed_path) {
        return;
    }
    probe_again_ = probing_;
    if (!probing_) {
        ibv_send_wr request{.wr_id = probe_id, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
        request.wr.rdma.rkey = verbs::key_for_empty_transfer;
        ibv_send_wr* refused = nullptr;
        // It is refused if the program's own requests fill the queue, and then they serve as well.
        probing_ = ibv_post_send(endpoint_->qp(), &request, &refused) == 0;
    }
}

void ConnectionState::on_probe_completion(const ibv_wc& completion) {
    probing_ = false;
    if (completion.status == IBV_WC_SUCCESS && probe_again_ && endpoint_->established()) {
        on_path_changed();
    } else if (completion.status != IBV_WC_SUCCESS && completion.status != IBV_WC_WR_FLUSH_ERR) {
        note_failure(completion, Step::wait);
    }
}

void ConnectionState::on_ended(const Error& why) {
    if (!transmissions_.empty() || !receives_.empty()) {
        endpoint_->fence();
    }
    settle(why);
}

// The connection is over, and the device has none of the library's work requests. May destroy this.
void ConnectionState::settle(const Error& why) {
    const auto last = std::move(self_);
    if (!failure_ || (is_orderly(*failure_) && !is_orderly(why) && !settled_)) {
        failure_ = why;
    }
    settled_ = true;
    handed_over_.complete(*failure_);
    accepted_.complete(*failure_);
    fail_transfers(*failure_);
    completions_.close(with_step(*failure_, Step::wait));
    closed_waiters_.finish_all(outcome(Step::wait));
    close_waiters_.finish_all(outcome(Step::close));
}

void ConnectionState::fail_transfers(const Error& why) {
    while (!transmissions_.empty()) {
        Transmission lost = take_oldest_transmission();
        lost.promise.complete(with_step(why, lost.step));
        lost_transmission_ = true;
    }
    while (!receives_.empty()) {
        receives_.pop().complete(with_step(why, Step::receive));
    }
}

Result<> ConnectionState::outcome(Step step) const {
    if (is_orderly(*failure_) && !(step == Step::close && lost_transmission_)) {
        return {};
    }
    return with_step(*failure_, step);
}

// A card would fail a longer one, and the connection with it. Only long transfers pay for asking.
Result<> ConnectionState::check_length(Step step, size_t size) const {
    if (size > length_that_every_port_takes && longest_transfer_ == 0) {
        ibv_port_attr port{};
        if (const int error = ibv_query_port(endpoint_->id()->verbs, endpoint_->id()->port_num, &port)) {
            return call_error(error, endpoint_->site(step));
        }
        longest_transfer_ = std::min<size_t>(port.max_msg_sz, longest_entry);
    }
    if (size > std::max(longest_transfer_, length_that_every_port_takes)) {
        return format_error(std::errc::message_size, endpoint_->site(step), "split it",
                            "the transfer has %zu bytes, and this device allows %zu", size,
                            longest_transfer_);
    }
    return {};
}

Result<> ConnectionState::check_can_post(Step step, const Slice& slice, const Until& until) const {
    const ConnectSettings& settings = endpoint_->settings();
    const auto refuse = [&](std::errc code, const char* cause, const char* fix = "") {
        return make_error(code, endpoint_->site(step), cause, fix);
    };
    if (reactor_->inherited()) {
        return inherited_error(step);
    }
    if (const auto& ended = failure_ ? failure_ : endpoint_->ending()) {
        return with_step(*ended, step);
    }
    if (endpoint_->qp() == nullptr || (step != Step::receive && (closing_ || !endpoint_->can_send()))) {
        return refuse(std::errc::not_connected, "the connection is not open");
    }
    if (endpoint_->queue_pair().has_foreign_queues()) {
        return refuse(std::errc::operation_not_supported, "the QP uses the program's own queues",
                      "post to native_qp()");
    }
    if (step != Step::receive) {
        HAWSER_CHECK(check_length(step, slice.size()));
    }
    if (step == Step::read && !endpoint_->may_read()) {
        return refuse(std::errc::operation_not_supported, "this connection was made without RDMA reads",
                      "raise read_depth, or the peer's responder_resources");
    }
    if (step == Step::receive ? receives_.size() >= settings.receive_depth
                              : transmissions_.size() >= settings.send_depth) {
        return refuse(std::errc::no_buffer_space, "the queue is full",
                      "wait for an earlier operation, or raise send_depth or receive_depth");
    }
    if (until.stop_token().stop_requested()) {
        return interruption_error(std::errc::operation_canceled, endpoint_->site(step));
    }
    return {};
}

Operation<> ConnectionState::transmit(Step step, Slice local, RemoteMemory remote, const Until& until) {
    Promise<> promise;
    Operation<> operation = promise.start(*reactor_, step);
    const Result<> posted = or_out_of_memory(step, [&]() -> Result<> {
        HAWSER_CHECK(check_can_post(step, local, until));
        transmissions_.make_room();
        ibv_sge entry = scatter_entry(local);
        ibv_send_wr request{.wr_id = first_transmission_id + transmissions_taken_ + transmissions_.size(),
                            .sg_list = &entry,
                            .num_sge = local.size() != 0 ? 1 : 0,
                            .opcode = opcode_for(step),
                            .send_flags = IBV_SEND_SIGNALED};
        const size_t most_inline =
            std::min(std::max(endpoint_->settings().inline_size, endpoint_->domain()->traits().least_inline),
                     endpoint_->queue_pair().capacity().max_inline_data);
        if (step != Step::read && local.size() != 0 && local.size() <= most_inline) {
            request.send_flags |= IBV_SEND_INLINE;
        }
        request.wr.rdma = {remote.address,
                           local.size() == 0 && remote.key == 0 ? verbs::key_for_empty_transfer : remote.key};
        ibv_send_wr* refused = nullptr;
        const int error = promise.pending()
                              ? verbs::post_send(endpoint_->domain()->traits().post_raises_sigpipe,
                                                 endpoint_->qp(), &request, &refused)
                              : ENOMEM;
        return error == 0 ? Result<>{} : post_error(error, step);
    });
    if (posted) {
        promise.limit_with(until, [this, step](std::errc why) { return abandon(why, step); });
        transmissions_.push({std::move(promise), step});
    } else {
        promise.complete(posted);
    }
    return operation;
}

Operation<size_t> ConnectionState::receive(Slice into, const Until& until) {
    Promise<size_t> promise;
    Operation<size_t> operation = promise.start(*reactor_, Step::receive);
    const Result<> posted = or_out_of_memory(Step::receive, [&]() -> Result<> {
        HAWSER_CHECK(check_can_post(Step::receive, into, until));
        receives_.make_room();
        ibv_sge entry = scatter_entry(into);
        const bool needs_entry = into.size() != 0 || endpoint_->domain()->traits().receive_needs_entry;
        ibv_recv_wr request{.wr_id = receive_id, .sg_list = &entry, .num_sge = needs_entry ? 1 : 0};
        ibv_recv_wr* refused = nullptr;
        const int error = promise.pending() ? ibv_post_recv(endpoint_->qp(), &request, &refused) : ENOMEM;
        return error == 0 ? Result<>{} : post_error(error, Step::receive);
    });
    if (posted) {
        promise.limit_with(until, [this](std::errc why) { return abandon(why, Step::receive); });
        receives_.push(std::move(promise));
    } else {
        promise.complete(posted.error());
    }
    return operation;
}

// An iWARP QP refuses work as soon as the peer has closed, before the event says so.
Error ConnectionState::post_error(int code, Step step) const {
    if (verbs::refused_as_stopped(*endpoint_->qp(), code)) {
        return completion_error({.status = IBV_WC_WR_FLUSH_ERR}, endpoint_->site(step));
    }
    return call_error(code, endpoint_->site(step));
}

// Only destroying the QP takes a work request back from the device.
Error ConnectionState::abandon(std::errc why, Step step) {
    endpoint_->fence();
    const Error broken =
        format_error(std::errc::connection_aborted, endpoint_->site(step),
                     "to wait without that, use Operation::ready_within",
                     "the connection was broken to take back an unfinished %s", to_string(step));
    settle_soon(broken);
    return make_error(why, endpoint_->site(step),
                      why == std::errc::timed_out ? "the deadline passed, and the connection is now closed"
                                                  : "it was cancelled, and the connection is now closed");
}

// The operation that is being interrupted must get its own error, not the others'.
void ConnectionState::settle_soon(const Error& why) {
    failure_ = failure_.value_or(why);
    settle_job_.schedule();
}

void ConnectionState::on_completion(const ibv_wc& completion) {
    const uint64_t place = completion.wr_id - first_transmission_id - transmissions_taken_;
    if (place < transmissions_.size()) {
        on_transmitted(transmissions_[static_cast<size_t>(place)], completion);
    } else if (completion.wr_id == receive_id && !receives_.empty()) {
        on_received(completion);
    } else if (completion.wr_id == probe_id) {
        on_probe_completion(completion);
    } else if (completion.wr_id < receive_id) {
        on_own_completion(completion);
    }
}

// They finish in the order of starting, and none succeeds after one that failed.
void ConnectionState::on_transmitted(Transmission& transmission, const ibv_wc& completion) {
    transmission.completed = true;
    transmission.failed = completion.status != IBV_WC_SUCCESS;
    if (transmission.failed) {
        note_failure(completion, transmission.step);
    }
    while (!transmissions_.empty() && transmissions_[0].completed) {
        Transmission done = take_oldest_transmission();
        lost_transmission_ |= done.failed;
        done.promise.complete(lost_transmission_ ? with_step(*failure_, done.step) : Result<>{});
    }
    if (!lost_transmission_) {
        disconnect_if_drained();
    }
}

ConnectionState::Transmission ConnectionState::take_oldest_transmission() {
    ++transmissions_taken_;
    return transmissions_.pop();
}

void ConnectionState::on_received(const ibv_wc& completion) {
    Promise<size_t> done = receives_.pop();
    done.complete(completion.status == IBV_WC_SUCCESS ? Result<size_t>{completion.byte_len}
                                                      : note_failure(completion, Step::receive));
}

void ConnectionState::on_own_completion(const ibv_wc& completion) {
    if (completion.status != IBV_WC_SUCCESS) {
        note_failure(completion, Step::wait);
    }
    try {
        completions_.put(completion);
    } catch (const std::bad_alloc&) {
        endpoint_->fence();
        settle_soon({std::errc::not_enough_memory, Step::wait});
    }
}

Error ConnectionState::note_failure(const ibv_wc& completion, Step step) {
    const bool flushed = completion.status == IBV_WC_WR_FLUSH_ERR;
    if (!failure_ && flushed) {
        failure_ = endpoint_->ending();
    }
    if (!failure_ || (!flushed && *failure_ == std::errc::connection_reset)) {
        failure_ =
            !flushed && endpoint_->domain()->traits().is_flush(completion.status)
                ? make_error(
                      std::errc::connection_reset, endpoint_->site(step),
                      "the connection broke: the peer has ended, or the buffer is not registered for it")
                : completion_error(completion, endpoint_->site(step));
    }
    endpoint_->disconnect();
    // A peer that has stopped answering won't answer the disconnect either.
    if (!flushed) {
        settle_job_.schedule();
    }
    return with_step(*failure_, step);
}

Operation<ibv_wc> ConnectionState::next_completion(const Until& until) {
    return completions_.wait(until);
}

Operation<> ConnectionState::closed(const Until& until) {
    if (settled_) {
        return ready<void>(*reactor_, outcome(Step::wait));
    }
    return closed_waiters_.wait(until);
}

Operation<> ConnectionState::close(const Until& until) {
    if (settled_) {
        return ready<void>(*reactor_, outcome(Step::close));
    }
    closing_ = true;
    if (!failure_ && !endpoint_->can_send() && !endpoint_->ending()) {
        endpoint_->fence();  // it was never accepted
        settle_soon(closed_here());
    }
    disconnect_if_drained();
    return close_waiters_.wait(until);
}

Error ConnectionState::abandon_close(std::errc why) {
    const Site site = endpoint_->site(Step::close);
    endpoint_->fence();
    settle_soon(closed_here());
    return unanswered_error(why, site);
}

void ConnectionState::disconnect_if_drained() {
    if (closing_ && transmissions_.empty() && endpoint_->can_send()) {
        failure_ = failure_.value_or(closed_here());
        endpoint_->disconnect();
    }
}

Error ConnectionState::closed_here() const {
    return make_error(std::errc::not_connected, endpoint_->site(Step::close),
                      "this program closed the connection");
}

}  // namespace hawser::detail
