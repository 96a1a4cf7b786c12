// Unreliable datagrams, to one peer or to a multicast group. Not on iWARP.
#pragma once

#include <hawser/connection.hpp>

namespace hawser {

namespace detail {
class DatagramPort;
class Membership;
struct DestinationState;
}  // namespace detail

// Where datagrams can be sent from the endpoint that made it. Cheap to copy.
class HAWSER_API Destination {
public:
    Destination() noexcept = default;

    // For the sender of a datagram, only on RoCE and without a port.
    [[nodiscard]] Address address() const noexcept;
    [[nodiscard]] std::uint32_t qp_number() const noexcept;

private:
    friend struct detail::Access;
    explicit Destination(std::shared_ptr<detail::DestinationState> route) noexcept
        : state_(std::move(route)) {}

    std::shared_ptr<detail::DestinationState> state_;
};

struct Datagram {
    std::size_t size = 0;    // bytes stored
    bool truncated = false;  // the rest did not fit, and is lost
    Destination sender;
};

// Membership of a multicast group. Destroying it leaves the group.
class HAWSER_API MulticastGroup {
public:
    MulticastGroup() noexcept;
    MulticastGroup(MulticastGroup&& other) noexcept;
    MulticastGroup& operator=(MulticastGroup&& other) noexcept;
    ~MulticastGroup();

    [[nodiscard]] Destination destination() const noexcept;

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit MulticastGroup(std::unique_ptr<detail::Membership> membership) noexcept;

    std::unique_ptr<detail::Membership> state_;
};

// Data is copied, so any memory will do, and a deadline does no harm. Datagrams that arrive while
// receive_depth of them are unread are dropped.
class HAWSER_API DatagramEndpoint {
public:
    DatagramEndpoint() noexcept;
    DatagramEndpoint(DatagramEndpoint&& other) noexcept;
    DatagramEndpoint& operator=(DatagramEndpoint&& other) noexcept;
    ~DatagramEndpoint();

    [[nodiscard]] Address local_address() const noexcept;
    [[nodiscard]] std::size_t max_size() const noexcept;  // the port's MTU

    // Both are replaced when a bond fails over to another device, and may be null meanwhile.
    [[nodiscard]] rdma_cm_id* native_id() const noexcept;
    [[nodiscard]] ibv_qp* native_qp() const noexcept;

    // Asks the endpoint at "host:port" for its QP. It answers while its loop is driven.
    Operation<Destination> resolve(std::string_view target, const Until& until);

    // The group is a numeric address. Its datagrams arrive through receive().
    Operation<MulticastGroup> join(std::string_view group, const Until& until);

    // The bytes given to these must stay valid until the operation is ready.
    Operation<> send(const Destination& to, Bytes data, const Until& until);
    Operation<Datagram> receive(std::span<std::byte> into, const Until& until);

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit DatagramEndpoint(std::shared_ptr<detail::DatagramPort> port) noexcept;

    std::shared_ptr<detail::DatagramPort> state_;
};

// "host:port" must name an address of one device. Port 0 picks a free one.
HAWSER_API Operation<DatagramEndpoint> open_datagram(Loop& loop, std::string_view address, const Until& until,
                                                     const Options& options = {});

}  // namespace hawser
