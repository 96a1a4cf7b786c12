// The inside of a DatagramEndpoint: a UD QP with its buffers, and an id that tells peers its number.
#pragma once

#include <hawser/datagram.hpp>

#include "libhawser/connect/cm_id.hpp"
#include "libhawser/connect/failover_watch.hpp"
#include "libhawser/connect/name_lookup.hpp"
#include "libhawser/connect/queue_pair.hpp"
#include "libhawser/loop/wait_queue.hpp"

namespace hawser::detail {

// The inside of a Destination.
struct DestinationState {
    DestinationState() = default;
    ~DestinationState();
    DestinationState(const DestinationState&) = delete;
    DestinationState& operator=(const DestinationState&) = delete;

    ForkGuard fork_guard;
    std::shared_ptr<Domain> domain;
    uint8_t port_number = 0;
    Address address;
    uint32_t qp_number = 0;
    uint32_t qkey = RDMA_UDP_QKEY;
    ibv_ah* handle = nullptr;

    // A sender's handle is made from these, and only if it is answered.
    ibv_wc arrival{};
    ibv_grh header{};
};

// What depends on a port's QP or device, and must stop before they go.
class PortUser : public Linked {
public:
    virtual void on_port_closed(const Error& why) = 0;  // may destroy the user

    // The port is moving to another device. A user that is still listed afterwards hears when it has arrived.
    virtual void on_port_leaving(const Error& why) {
        unlink();
        on_port_closed(why);
    }
    virtual void on_port_arrived() {}

protected:
    ~PortUser() = default;
};

class DatagramPort final : private CmHandler, private CompletionSink {
public:
    DatagramPort(std::shared_ptr<Reactor> reactor, ConnectSettings settings);
    ~DatagramPort();

    Result<> open(std::string_view address);
    Callback<void(Result<>)> on_settled;
    void give_up(std::errc why) { on_addresses(lookup_.interruption(why)); }

    Operation<> send(const std::shared_ptr<DestinationState>& to, Bytes data, const Until& until);
    Operation<Datagram> receive(std::span<std::byte> into, const Until& until);

    // For resolving and joining.
    [[nodiscard]] Result<> check_open(Step step) const;
    void add_user(PortUser& user) { users_.push_back(user); }
    [[nodiscard]] Result<std::shared_ptr<DestinationState>> route_to(const rdma_ud_param& peer,
                                                                     const Site& site) const noexcept;
    std::vector<Address>& groups() { return groups_; }

    [[nodiscard]] const std::shared_ptr<Reactor>& reactor() const { return reactor_; }
    [[nodiscard]] const ConnectSettings& settings() const { return settings_; }
    [[nodiscard]] const Address& local_address() const { return local_; }
    [[nodiscard]] size_t max_size() const { return mtu_; }
    [[nodiscard]] rdma_cm_id* id() const { return id_.get(); }
    [[nodiscard]] ibv_qp* qp() const { return queue_pair_.get(); }

private:
    struct Outgoing {
        std::shared_ptr<DestinationState> to;
        Bytes data;
    };
    struct Incoming {
        std::span<std::byte> into;
    };
    struct InFlight {
        std::shared_ptr<DestinationState> to;
        Promise<> promise;
    };

    void on_addresses(const Result<std::vector<Address>>& found);
    Result<> bind(const Address& address);
    Result<> make_queues();
    void on_cm_event(const CmEvent& event) override;
    void on_completion(const ibv_wc& completion) override;
    Result<> move_to_new_device();
    void leave_device(const Error& why);
    void drop_queues(const Error& why);
    void close(const Error& why);

    [[nodiscard]] ibv_sge slot(size_t index) const;
    [[nodiscard]] std::byte* slot_bytes(size_t index) const;
    int post_receive(size_t index);
    [[nodiscard]] Result<> check_sendable(DestinationState* to, size_t size) const;
    void send_waiting();
    Result<Datagram> deliver(const ibv_wc& arrival, std::span<std::byte> into);
    void note_sender(const ibv_wc& arrival, const ibv_grh& header);

    std::shared_ptr<Reactor> reactor_;
    ConnectSettings settings_;
    NameLookup lookup_;
    std::optional<Error> failure_;
    Address local_;
    size_t mtu_ = 0;
    bool is_roce_ = false;
    CmId listener_;  // apart from id_, which has the QP, so that no request inherits it
    CmId id_;
    std::shared_ptr<Domain> domain_;
    std::unique_ptr<Registration> buffers_;  // the receive slots, then the send slots
    size_t next_send_slot_ = 0;
    RingBuffer<InFlight> in_flight_;
    RingBuffer<ibv_wc> arrivals_;
    WaitQueue<void, Outgoing> senders_;
    WaitQueue<Datagram, Incoming> receivers_;
    std::shared_ptr<DestinationState> last_sender_;
    std::vector<Address> groups_;
    List<PortUser> users_;
    QueuePair queue_pair_;
    FailoverWatch failover_;
};

Operation<Destination> resolve_destination(DatagramPort& port, std::string_view target, const Until& until);

}  // namespace hawser::detail
