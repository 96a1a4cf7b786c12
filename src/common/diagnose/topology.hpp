// Which interface has an address, and which RDMA port serves it. The references are into the Machine.
#pragma once

#include <optional>
#include <vector>

#include "common/diagnose/survey.hpp"

namespace hawser::diagnose {

bool is_loopback(const sockaddr* address);
bool is_link_local(const sockaddr* address);  // IPv6 only
bool is_specific(const sockaddr* address);    // an IP address, and not the wildcard

struct Port {
    const kernel::DeviceRecord& device;
    const kernel::PortRecord& port;

    [[nodiscard]] bool is_infiniband() const { return port.link_layer == "InfiniBand"; }
    [[nodiscard]] bool is_roce() const { return !is_infiniband() && !device.iwarp; }
};

struct LocalAddress {
    const kernel::Interface& interface;
    const kernel::InterfaceAddress& address;
};

std::vector<Port> all_ports(const Machine& machine);

// Null if there is none in this namespace.
const kernel::Interface* find_interface(const Machine& machine, unsigned index);
const kernel::Interface* own_interface(const Machine& machine, const Port& port);

std::optional<LocalAddress> find_address(const Machine& machine, const sockaddr* address);

// Whether it is the port's own interface, or a VLAN, bond or bridge above that one, at any depth.
bool stands_on(const Machine& machine, const kernel::Interface& interface, const Port& port);

// Whether the port's GID table has the address on that interface, which is how the kernel picks a port.
bool serves(const Machine& machine, const Port& port, const kernel::Interface& interface,
            const sockaddr* address);
std::optional<Port> serving_port(const Machine& machine, const kernel::Interface& interface,
                                 const sockaddr* address);

// The addresses that the port serves, and those of the interfaces that stand on it.
std::vector<LocalAddress> addresses_near(const Machine& machine, const Port& port);

// Another interface with an IPv4 address in the subnet of this one, or null.
const kernel::Interface* subnet_sharer(const Machine& machine, const LocalAddress& local);

}  // namespace hawser::diagnose
