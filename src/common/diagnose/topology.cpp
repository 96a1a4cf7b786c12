#include "common/diagnose/topology.hpp"

#include <netinet/in.h>

#include <algorithm>

#include "common/base/byte_order.hpp"

namespace hawser::diagnose {
namespace {

// An IPv4 address is mapped into IPv6.
kernel::Gid gid_of(const sockaddr* address) {
    const auto ip = kernel::ip_bytes(address);
    kernel::Gid gid{};
    gid[10] = gid[11] = 0xff;
    std::copy_backward(ip.begin(), ip.end(), gid.end());
    return gid;
}

bool entry_serves(const Port& port, const kernel::GidEntry& entry, const kernel::Interface& interface,
                  const sockaddr* address) {
    constexpr size_t ipoib_address_size = 20;
    constexpr size_t guid_size = 8;
    constexpr size_t mac_size = 6;
    const auto& hardware = interface.hardware_address;
    if (port.is_infiniband()) {
        return hardware.size() == ipoib_address_size &&
               std::equal(hardware.end() - guid_size, hardware.end(), entry.gid.end() - guid_size);
    }
    if (port.device.iwarp) {
        return hardware.size() == mac_size && std::equal(hardware.begin(), hardware.end(), entry.gid.begin());
    }
    return entry.gid == gid_of(address) && entry.interface == interface.name;
}

}  // namespace

bool is_loopback(const sockaddr* address) {
    const auto ip = kernel::ip_bytes(address);
    return ip.size() == sizeof(in_addr)
               ? ip[0] == IN_LOOPBACKNET
               : !ip.empty() && std::equal(ip.begin(), ip.end(), in6addr_loopback.s6_addr);
}

bool is_link_local(const sockaddr* address) {
    const auto ip = kernel::ip_bytes(address);
    return ip.size() == sizeof(in6_addr) && ip[0] == 0xfe && (ip[1] & 0xc0) == 0x80;
}

bool is_specific(const sockaddr* address) {
    const auto ip = kernel::ip_bytes(address);
    return std::any_of(ip.begin(), ip.end(), [](unsigned char byte) { return byte != 0; });
}

std::vector<Port> all_ports(const Machine& machine) {
    std::vector<Port> ports;
    for (const kernel::DeviceRecord& device : machine.rdma.devices) {
        for (const kernel::PortRecord& port : device.ports) {
            ports.push_back({device, port});
        }
    }
    return ports;
}

const kernel::Interface* find_interface(const Machine& machine, unsigned index) {
    const auto found =
        std::find_if(machine.interfaces.begin(), machine.interfaces.end(),
                     [&](const kernel::Interface& interface) { return interface.index == index; });
    return found != machine.interfaces.end() ? &*found : nullptr;
}

const kernel::Interface* own_interface(const Machine& machine, const Port& port) {
    const auto told = machine.port_interfaces.find({port.device.name, port.port.number});
    if (told != machine.port_interfaces.end() && !port.is_infiniband()) {
        return find_interface(machine, told->second);
    }
    // Netlink doesn't name IPoIB interfaces, nor any before Linux 5.2.
    for (const kernel::Interface& interface : machine.interfaces) {
        if (port.is_roce() ? interface.name == port.port.interface
                           : !port.port.gids.empty() && entry_serves(port, port.port.gids[0], interface, nullptr)) {
            return &interface;
        }
    }
    return nullptr;
}

std::optional<LocalAddress> find_address(const Machine& machine, const sockaddr* address) {
    const auto wanted = kernel::ip_bytes(address);
    const uint32_t scope = is_link_local(address) ? kernel::scope_of(address) : 0;
    std::optional<LocalAddress> found;
    for (const kernel::Interface& interface : machine.interfaces) {
        for (const kernel::InterfaceAddress& own : interface.addresses) {
            const auto ip = kernel::ip_bytes(own.get());
            if ((scope == 0 || scope == interface.index) &&
                std::equal(ip.begin(), ip.end(), wanted.begin(), wanted.end())) {
                // Of two interfaces with the address, the kernel takes the one where it is usable.
                if (!own.tentative) {
                    return LocalAddress{interface, own};
                }
                found.emplace(LocalAddress{interface, own});
            }
        }
    }
    return found;
}

bool stands_on(const Machine& machine, const kernel::Interface& interface, const Port& port) {
    const kernel::Interface* own = own_interface(machine, port);
    if (own == nullptr) {
        return false;
    }
    std::vector<const kernel::Interface*> stack{own};
    for (size_t next = 0; next < stack.size(); ++next) {
        for (const kernel::Interface& upper : machine.interfaces) {
            if ((upper.lower == stack[next]->index || upper.index == stack[next]->master) &&
                std::find(stack.begin(), stack.end(), &upper) == stack.end()) {
                stack.push_back(&upper);
            }
        }
    }
    return std::find(stack.begin(), stack.end(), &interface) != stack.end();
}

bool serves(const Machine& machine, const Port& port, const kernel::Interface& interface,
            const sockaddr* address) {
    // Soft iWARP also runs on interfaces with no MAC address.
    if (port.device.iwarp && own_interface(machine, port) == &interface) {
        return true;
    }
    return std::any_of(port.port.gids.begin(), port.port.gids.end(), [&](const kernel::GidEntry& entry) {
        return entry_serves(port, entry, interface, address);
    });
}

std::optional<Port> serving_port(const Machine& machine, const kernel::Interface& interface,
                                 const sockaddr* address) {
    for (const Port& port : all_ports(machine)) {
        if (serves(machine, port, interface, address)) {
            return port;
        }
    }
    return std::nullopt;
}

std::vector<LocalAddress> addresses_near(const Machine& machine, const Port& port) {
    std::vector<LocalAddress> found;
    for (const kernel::Interface& interface : machine.interfaces) {
        for (const kernel::InterfaceAddress& address : interface.addresses) {
            if (serves(machine, port, interface, address.get()) || stands_on(machine, interface, port)) {
                found.push_back({interface, address});
            }
        }
    }
    return found;
}

const kernel::Interface* subnet_sharer(const Machine& machine, const LocalAddress& local) {
    const auto own = kernel::ip_bytes(local.address.get());
    if (own.size() != sizeof(in_addr)) {
        return nullptr;
    }
    const auto subnet_of = [&](std::span<const unsigned char> ip) {
        return uint64_t{base::load_big_endian<uint32_t>(ip.data())} >> (32 - local.address.prefix_length);
    };
    for (const kernel::Interface& other : machine.interfaces) {
        for (const kernel::InterfaceAddress& address : other.addresses) {
            const auto ip = kernel::ip_bytes(address.get());
            if (&other != &local.interface && other.carrier && ip.size() == own.size() &&
                address.prefix_length == local.address.prefix_length && subnet_of(ip) == subnet_of(own)) {
                return &other;
            }
        }
    }
    return nullptr;
}

}  // namespace hawser::diagnose
