// What a datagram socket knows of its peers, and how it finds their queue pairs.
#include <sys/epoll.h>

#include <algorithm>

#include "common/base/c_edge.hpp"
#include "common/base/fd.hpp"
#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "librdmacm/rsocket/datagram/datagram_socket.hpp"
#include "librdmacm/rsocket/paths.hpp"

namespace hawser::rsocket {
namespace {

// Past these limits, peers are still served, over UDP.
constexpr size_t most_peers = 4096;
constexpr size_t most_resolutions = 32;

constexpr std::chrono::seconds peer_memory{60};
constexpr std::chrono::seconds resolution_pause{5};
constexpr int resolution_timeout_ms = 2000;

// An address can move to another host, and a port get another LID, with no sign in the datagrams.
constexpr std::chrono::seconds route_life{60};
// Devices, descriptors and locked memory come back.
constexpr std::chrono::seconds port_retry_pause{2};

}  // namespace

base::Result<DatagramSocket::Peer*> DatagramSocket::peer_at(const SocketAddress& address) {
    const base::Clock::time_point now = base::Clock::now();
    if (const auto known = peers_.find(address); known != peers_.end()) {
        known->second.last_used = now;
        return &known->second;
    }
    if (peers_.size() >= most_peers && now > next_sweep_) {
        next_sweep_ = now + resolution_pause;
        std::erase_if(peers_, [&](const auto& entry) { return now - entry.second.last_used > peer_memory; });
    }
    const SocketAddress local = HAWSER_TRY(source_for(address));
    if (peers_.size() >= most_peers) {
        stranger_.local = local;
        return &stranger_;
    }
    return &peers_.emplace(address, Peer{.local = local, .port = port_at(local), .last_used = now})
                .first->second;
}

// The address that the kernel would send from.
base::Result<SocketAddress> DatagramSocket::source_for(const SocketAddress& peer) const {
    SocketAddress bound = HAWSER_TRY(udp_address());
    if (bound.port() == 0) {
        HAWSER_TRY(base::from_syscall(::bind(udp_, bound.get(), bound.size())));
        bound = HAWSER_TRY(udp_address());
    }
    bound = bound.unmapped();
    if (!bound.is_wildcard() && bound.family() == peer.family()) {
        return bound;
    }
    const base::Fd scout = HAWSER_TRY(
        network_.run([&] { return base::Fd::adopt(::socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0)); }));
    sockaddr_storage source{};
    socklen_t size = sizeof source;
    if (::connect(scout.get(), peer.get(), peer.size()) != 0 ||
        ::getsockname(scout.get(), reinterpret_cast<sockaddr*>(&source), &size) != 0) {
        return SocketAddress::wildcard(peer.family());  // the send will say what is wrong, if anything is
    }
    return SocketAddress{reinterpret_cast<sockaddr*>(&source)}.with_port(bound.port());
}

UdPort* DatagramSocket::port_at(const SocketAddress& local) {
    const auto [entry, is_new] = ports_.try_emplace(local);
    const base::Clock::time_point now = base::Clock::now();
    std::unique_ptr<UdPort>& port = entry->second;
    if (!port && (is_new || now > next_port_retry_) && !local.is_wildcard() && !local.is_loopback()) {
        next_port_retry_ = now + port_retry_pause;
        const base::Status opened = network_.run([&] { return open_port(local, port); });
        if (!opened && is_new) {
            HAWSER_LOG(info, "datagrams from %s go over UDP: %s", local.text().c_str(),
                       base::errno_text(opened.error()).c_str());
        }
    }
    return port.get();
}

base::Status DatagramSocket::open_port(const SocketAddress& local, std::unique_ptr<UdPort>& place) {
    auto port = HAWSER_TRY(UdPort::open(weak_from_this(), local, options_.sizes));
    epoll_event readable{.events = EPOLLIN};
    HAWSER_TRY(
        base::from_syscall(::epoll_ctl(wake_fd(), EPOLL_CTL_ADD, port->completions().fd(), &readable)));
    place = std::move(port);
    failover_.open(weak_from_this());
    return {};
}

// Peers would go on sending to a queue pair that their packets no longer reach.
bool DatagramSocket::follow_addresses() {
    for (auto next = ports_.begin(); next != ports_.end();) {
        const UdPort* const port = (next++)->second.get();
        if (port == nullptr) {
            continue;
        }
        const base::Result<bool> moved =
            base::guarded([&] { return network_.run([&] { return address_has_moved(port->id()); }); });
        if (!moved || *moved) {
            drop_port(port);
            publish(made_progress);
        }
    }
    return true;
}

// Its peers are met anew, over UDP.
void DatagramSocket::drop_port(const UdPort* port) {
    resolutions_.clear();
    std::erase_if(peers_, [&](const auto& entry) { return entry.second.port == port; });
    std::erase_if(ports_, [&](const auto& entry) { return entry.second.get() == port; });
}

void DatagramSocket::on_introduction(const SocketAddress& from, const UdpHeader& header) {
    const base::Result<Peer*> found = peer_at(from);
    if (!found) {
        return;
    }
    Peer& peer = **found;
    peer.last_heard = peer.last_used;
    if (peer.port == nullptr && &peer != &stranger_) {
        peer.port = port_at(peer.local);
    }
    const uint32_t qp_number =
        header.qp_number > 1 ? header.qp_number : 0;  // the first two are for management
    if (qp_number != peer.destination.qp_number) {    // and so it may be on another host
        peer.destination = {nullptr, qp_number};
        peer.next_resolution = {};
    }
    if (!header.is_reply) {
        static_cast<void>(send_over_udp(from, peer, nullptr));
    }
    if (peer.port != nullptr && qp_number != 0 && peer.last_heard > peer.next_resolution &&
        resolutions_.size() < most_resolutions) {
        peer.next_resolution = peer.last_heard + resolution_pause;
        static_cast<void>(start_resolution(from, peer));
    }
}

base::Status DatagramSocket::start_resolution(const SocketAddress& address, const Peer& peer) {
    Resolution resolution{address, HAWSER_TRY(Ticket::issue(weak_from_this()))};
    resolution.id = HAWSER_TRY(network_.run([&] { return resolution.ticket.create_id(RDMA_PS_UDP); }));
    HAWSER_TRY(
        resolution.id->resolve_address(peer.local.with_port(0).get(), address.get(), resolution_timeout_ms));
    resolutions_.push_back(std::move(resolution));
    return {};
}

// True when there is no more to do.
base::Result<bool> DatagramSocket::advance(Resolution& resolution, const ServiceEvent& event) {
    if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
        HAWSER_TRY(resolution.id->resolve_route(resolution_timeout_ms));
        return false;
    }
    if (event.advisory) {
        return false;  // the answer is still to come
    }
    const auto found = peers_.find(resolution.peer);
    if (event.type != RDMA_CM_EVENT_ROUTE_RESOLVED || found == peers_.end() ||
        found->second.port == nullptr || found->second.destination.qp_number == 0) {
        return base::Errno{EHOSTUNREACH};
    }
    Peer& peer = found->second;
    if (!std::exchange(peer.destination.handle, HAWSER_TRY(peer.port->handle_for(*resolution.id)))) {
        HAWSER_LOG(info, "datagrams to %s go over RDMA", resolution.peer.text().c_str());
    }
    peer.largest_packet = mtu_of(*resolution.id->route.path_rec);
    peer.next_resolution = base::Clock::now() + route_life;
    return true;
}

void DatagramSocket::on_cm_event(ServiceEvent& event) {
    const Lock lock{mutex_};
    const auto resolution = std::find_if(resolutions_.begin(), resolutions_.end(),
                                         [&](const Resolution& entry) { return entry.ticket.owns(event); });
    if (resolution != resolutions_.end()) {
        const base::Result<bool> finished = base::guarded([&] { return advance(*resolution, event); });
        if (!finished) {
            if (const auto peer = peers_.find(resolution->peer); peer != peers_.end()) {
                peer->second.destination.handle.reset();
            }
            HAWSER_LOG(info, "datagrams to %s go over UDP: %s", resolution->peer.text().c_str(),
                       base::errno_text(finished.error()).c_str());
        }
        if (!finished || *finished) {
            resolutions_.erase(resolution);
        }
        return;
    }
    const auto port = std::find_if(ports_.begin(), ports_.end(), [&](const auto& entry) {
        return entry.second && entry.second->ticket().owns(event);
    });
    if (port != ports_.end() && event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        drop_port(port->second.get());
        publish(made_progress);
    } else if (port != ports_.end() && event.advisory) {
        failover_.start_checks(weak_from_this());
    }
}

}  // namespace hawser::rsocket
