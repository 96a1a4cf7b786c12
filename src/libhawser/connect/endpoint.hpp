// One end of a reliable connection: its id, its QP on the loop's shared completion queues, and
// its state. Connection and the transport's links are both observers of one.
//
// endpoint.cpp makes the connection, and endpoint_end.cpp ends it and frees what it had.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <memory>
#include <vector>

#include "common/verbs/iwarp_request.hpp"
#include "libhawser/connect/cm_id.hpp"
#include "libhawser/connect/connect_settings.hpp"
#include "libhawser/connect/queue_pair.hpp"
#include "libhawser/connect/resolver.hpp"
#include "libhawser/errors/errors.hpp"
#include "libhawser/memory/domain.hpp"

namespace hawser::detail {

// These come from the loop, never from inside a call on the Endpoint (on_prepare from prepare()
// aside), and must not throw or call the program's code: use a user Job or a Promise. All but
// on_prepare may destroy the Endpoint.
class EndpointObserver : public CompletionSink {
public:
    // A QP for the id's device, in the group's domain if that is not null. If this gives none, the endpoint
    // makes one. It comes just before on_prepare, and under the same rules.
    virtual Result<UnboundQp> supply_qp(const std::shared_ptr<Domain>& /*group_domain*/) {
        return UnboundQp{};
    }

    // The QP exists and the peer can't send yet: post receives, and set_private_data if need be.
    // On the connecting side it comes again, with a new QP and perhaps another domain, for each
    // address tried. bad_alloc is caught.
    virtual Result<> on_prepare() = 0;

    // On the accepting side, completions may come before this does.
    virtual void on_established() = 0;

    // The peer's MAC address or our own has changed, if only for a moment. The connection may still work,
    // and only sending something can tell. It must not destroy the Endpoint.
    virtual void on_path_changed() = 0;

    // From CompletionSink: void on_completion(const ibv_wc&), for failed and flushed ones too.

    // Comes once: connecting failed, the peer disconnected (connection_reset), our disconnect() was
    // answered (also connection_reset), or the device was removed (no_such_device; the QP goes next).
    // Completions that preceded it have been delivered. The QP is in the error state.
    virtual void on_ended(const Error& why) = 0;

protected:
    ~EndpointObserver() = default;
};

// Destroying one never waits for the peer: it disconnects, or rejects an unanswered request.
class Endpoint final : private CmHandler, private ResolverObserver {
public:
    // Starts connecting. The deadline only shares the time among the addresses of a name: to give
    // up, take interruption() and destroy the Endpoint.
    static Result<std::unique_ptr<Endpoint>> connect(std::shared_ptr<Reactor> reactor,
                                                     std::string_view target, const ConnectSettings& settings,
                                                     Clock::time_point deadline,
                                                     EndpointObserver& observer) noexcept;

    // A request, as an Acceptor makes it. Then either reject(), or prepare() and accept().
    Endpoint(std::shared_ptr<Reactor> reactor, CmId id, const CmEvent& request);
    Result<> prepare(const ConnectSettings& settings, EndpointObserver& observer) noexcept;
    Result<> accept() noexcept;
    Result<> reject(Bytes data) noexcept;

    // Or else this gives back what it was made from, with the id on no loop.
    Result<> release_request(CmId& id, CmEvent& request) noexcept;

    explicit Endpoint(std::shared_ptr<Reactor> reactor);
    ~Endpoint();

    void set_private_data(Bytes data) { settings_.private_data.assign(data.begin(), data.end()); }

    // Refuses more private data than connect or accept (or, with Step::close, reject) can carry here.
    [[nodiscard]] Result<> check_private_data(size_t size, Step step) const noexcept;

    // Tells the peer and flushes the QP. on_ended follows when the peer answers, which may be never.
    void disconnect() noexcept;

    // Disconnects and destroys the QP: on return the device touches none of its buffers, and no
    // more completions come. on_ended may still follow.
    void fence() noexcept;

    // For a path that may be dead, just before this is destroyed. That will then not wait for the path.
    void abandon_path() noexcept;

    // The error for giving up on connecting or accepting now, naming the step that was under way.
    [[nodiscard]] Error interruption(std::errc why) const noexcept;

    [[nodiscard]] bool established() const { return state_ == State::established; }
    [[nodiscard]] bool can_send() const { return established() || state_ == State::accepting; }
    [[nodiscard]] bool may_read() const { return may_read_; }  // a read would stall the QP otherwise
    [[nodiscard]] const std::optional<Error>& ending() const {
        return ending_;
    }  // known a little before on_ended
    [[nodiscard]] const std::shared_ptr<Reactor>& reactor() const { return reactor_; }
    [[nodiscard]] rdma_cm_id* id() const { return id_.get(); }
    [[nodiscard]] ibv_qp* qp() const {
        return queue_pair_.get();
    }  // null before on_prepare and after fence()
    [[nodiscard]] const QueuePair& queue_pair() const {
        return queue_pair_;
    }  // capacity() has the real sizes
    [[nodiscard]] const std::shared_ptr<Domain>& domain() const { return domain_; }
    [[nodiscard]] const ConnectSettings& settings() const { return settings_; }
    [[nodiscard]] Bytes peer_data() const { return peer_data_; }
    [[nodiscard]] Site site(Step step) const { return {step, local_, peer_}; }
    [[nodiscard]] Clock::duration time_of(Step step) const { return times_.of(step); }

private:
    enum class State { resolving, connecting, requested, accepting, established, disconnecting, ended };
    struct Remains;

    void on_route(CmId id) override;
    void on_no_route(const Error& why) override;
    void on_cm_event(const CmEvent& event) override;

    [[nodiscard]] Result<> check_unanswered() const noexcept;
    Result<> make_queues();
    Result<> send_request();
    base::Status call_connect(rdma_conn_param& wanted);
    void on_call_failed();
    Result<> shorten_ack_timeout(Step step) const;
    [[nodiscard]] Result<rdma_conn_param> parameters(Step step) const;
    [[nodiscard]] bool is_path_change(const CmEvent& event) const;
    void on_established(const CmEvent& event);
    void on_failure(const Error& why);

    std::function<void()> prepare_remains();  // gives what destroys them
    [[nodiscard]] Error peer_gone_error() const;
    void on_removal(const CmEvent& event);
    void on_disconnected(const CmEvent& event);
    void send_disconnect() noexcept;
    void end(const Error& why);
    bool device_is_going() noexcept;
    void release_id() noexcept;
    void release_in_background() noexcept;
    void deliver_ending();

    std::shared_ptr<Reactor> reactor_;
    EndpointObserver* observer_ = nullptr;
    ConnectSettings settings_;
    State state_ = State::resolving;
    Address local_;
    Address peer_;
    std::vector<std::byte> peer_data_;
    uint8_t peer_initiator_depth_ = 0;
    uint8_t peer_responder_resources_ = 0;
    bool passive_ = false;  // it came with a request
    bool may_read_ = false;
    bool device_removed_ = false;
    StepTimes times_;
    std::unique_ptr<Resolver> resolver_;
    CmId id_;
    std::shared_ptr<Domain> domain_;
    QueuePair queue_pair_;
    Signal call_failed_;
    int ports_tried_ = 0;
    std::unique_ptr<verbs::IwarpRequest> iwarp_request_;  // until it is answered
    Remains* remains_ = nullptr;                          // owned by that request
    std::optional<Error> ending_;
    Timer next_address_;
    Job end_job_;
    Job removal_job_;
};

}  // namespace hawser::detail
