// The interfaces and routes of this network namespace.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace hawser::kernel {

struct IpAddress {
    sockaddr_storage storage{};  // AF_UNSPEC if there is none

    [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

struct InterfaceAddress : IpAddress {
    unsigned prefix_length = 0;
    bool tentative = false;  // IPv6 duplicate address detection has not passed it
    bool duplicate = false;  // and has found another host with it
};

struct Interface {
    std::string name;
    unsigned index = 0;
    bool enabled = false;
    bool carrier = false;
    std::vector<InterfaceAddress> addresses;
    std::string kind;  // "vlan", "bridge", "bond", "macvlan", "veth"...; empty for a card's
    unsigned mtu = 0;
    std::vector<unsigned char> hardware_address;
    unsigned master = 0;               // the bridge or bond that it is a member of
    bool standby = false;              // it is a bond's member, and not an active one
    unsigned lower = 0;                // the interface that a VLAN or macvlan stands on
    bool lower_elsewhere = false;      // that one is in another namespace
    bool answers_any_arp = false;      // IPv4: it answers for the addresses of other interfaces too
    bool strict_reverse_path = false;  // IPv4: rp_filter is 1
};

base::Result<std::vector<Interface>> read_interfaces();

// The 4 or 16 bytes of an IP address; none for null and for other families.
std::span<const unsigned char> ip_bytes(const sockaddr* address);

// The interface index that an IPv6 address names, or 0.
uint32_t scope_of(const sockaddr* address);

struct Route {
    unsigned interface = 0;
    IpAddress source;  // the one that the kernel would choose
    IpAddress gateway;
};

// How the kernel would send to `peer`. `local` may be null. With `interface`, only its routes count.
base::Result<Route> find_route(const sockaddr* local, const sockaddr* peer, unsigned interface = 0);

// Whether a socket of this namespace has the IPv4 UDP port.
base::Result<bool> udp_port_is_bound(uint16_t port);

}  // namespace hawser::kernel
