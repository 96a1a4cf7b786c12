// The inside of a MulticastGroup. Each has an id of its own, so its events need no sorting.
#pragma once

#include "libhawser/datagram/datagram_port.hpp"

namespace hawser::detail {

class Membership final : public PortUser, private CmHandler {
public:
    static Operation<MulticastGroup> join(DatagramPort& port, std::string_view group, const Until& until);

    Membership(DatagramPort& port, const Address& group)
        : port_(&port),
          site_{Step::join, port.local_address(), group},
          rejoin_(*port.reactor(), [this] { on_port_arrived(); }) {}
    ~Membership() { leave(); }

    [[nodiscard]] const std::shared_ptr<DestinationState>& route() const { return route_; }

private:
    Result<> ask();
    Result<> send_join();
    Result<> attach(const rdma_ud_param& group);
    void on_cm_event(const CmEvent& event) override;
    void on_port_closed(const Error& why) override;
    void on_port_leaving(const Error& why) override;
    void on_port_arrived() override;
    void withdraw() noexcept;
    void leave() noexcept;

    DatagramPort* port_;  // null once it has closed
    std::shared_ptr<Reactor> reactor_ = port_->reactor();
    Site site_;
    CmId id_;
    bool listed_ = false;
    bool joined_ = false;
    std::optional<ibv_ah_attr> attached_;
    std::shared_ptr<DestinationState> route_;
    Timer rejoin_;
    Promise<MulticastGroup> promise_;
    std::unique_ptr<Membership> self_;  // until a MulticastGroup takes over
};

}  // namespace hawser::detail
