// A datagram rsocket: a kernel UDP socket, and a UD queue pair for each local address in use.
// Datagrams go over UDP until the two ends know each other's queue pair, and whenever RDMA can't
// carry them.
#pragma once

#include <deque>
#include <map>

#include "librdmacm/rsocket/datagram/datagram_wire.hpp"
#include "librdmacm/rsocket/datagram/ud_port.hpp"
#include "librdmacm/rsocket/socket.hpp"

namespace hawser::rsocket {

class DatagramSocket final : public Socket {
public:
    // `udp` is the program's descriptor, and stays open until after close().
    DatagramSocket(int family, SocketNetwork network, int udp)
        : Socket(family, std::move(network)), udp_(udp), udp_mark_(udp, CloseOnFork::Keep::number) {}

    // datagram.cpp
    base::Status set_option(OptionName option, OptionValue value) override;
    base::Status get_option(OptionName option, OptionReply reply) override;
    base::Status bind(const sockaddr* address, socklen_t length) override;
    base::Status connect(const sockaddr* address, socklen_t length) override;
    base::Status shutdown(int how) override;
    base::Result<SocketAddress> local_address() override;
    base::Result<SocketAddress> peer_address() override;
    base::Result<size_t> send(IovecCursor& data, int flags, const sockaddr* to, socklen_t length) override;
    base::Result<Received> receive(IovecCursor& space, int flags, SocketAddress* from) override;
    void close() override;
    void finish_flush(base::Deadline deadline) override;

    // datagram_peers.cpp
    void on_cm_event(ServiceEvent& event) override;

private:
    struct Peer {
        SocketAddress local;     // our address, as it sees us
        UdPort* port = nullptr;  // null if that has no queue pair
        UdPort::Destination destination;
        size_t largest_packet = 0;
        base::Clock::time_point last_heard;
        base::Clock::time_point last_used;
        base::Clock::time_point next_resolution;
    };

    struct Resolution {
        SocketAddress peer;
        Ticket ticket;
        cm::IdPtr id;
    };

    struct Packet {
        SocketAddress from;
        std::vector<uint8_t> payload;
    };

    // datagram.cpp
    uint32_t progress() override;
    [[nodiscard]] uint32_t events() const override;
    [[nodiscard]] int wake_fd() const override { return wake_ ? wake_->get() : -1; }
    void arm() override;
    void take_wake_up() override;
    base::Status start();
    [[nodiscard]] base::Result<SocketAddress> udp_address() const;
    base::Status send_over_udp(const SocketAddress& to, const Peer& peer, IovecCursor* data);
    void finish_sends(base::Deadline deadline);
    void read_udp();
    [[nodiscard]] UdPort::Deliver delivery();
    void deliver(const SocketAddress& from, std::span<const uint8_t> payload);
    base::Errno take_error();

    // datagram_peers.cpp
    base::Result<Peer*> peer_at(const SocketAddress& address);
    [[nodiscard]] base::Result<SocketAddress> source_for(const SocketAddress& peer) const;
    UdPort* port_at(const SocketAddress& local);
    base::Status open_port(const SocketAddress& local, std::unique_ptr<UdPort>& place);
    bool follow_addresses() override;
    void drop_port(const UdPort* port);
    void on_introduction(const SocketAddress& from, const UdpHeader& header);
    base::Status start_resolution(const SocketAddress& address, const Peer& peer);
    base::Result<bool> advance(Resolution& resolution, const ServiceEvent& event);

    const int udp_;
    CloseOnFork udp_mark_;
    std::optional<PrivateFd> wake_;  // an epoll over the UDP socket and the ports, from first use
    std::map<SocketAddress, std::unique_ptr<UdPort>> ports_;  // null where none could be had
    std::map<SocketAddress, Peer> peers_;
    Peer stranger_;  // stands in for those that peers_ has no room for
    base::Clock::time_point next_sweep_;
    base::Clock::time_point next_port_retry_;
    std::vector<Resolution> resolutions_;
    std::optional<SocketAddress> connected_;
    std::deque<Packet> inbox_;
    uint64_t delivered_ = 0;
    bool udp_is_due_ = false;
    bool shut_read_ = false;
    bool shut_write_ = false;
    int error_ = 0;
};

}  // namespace hawser::rsocket
