#include "common/diagnose/survey.hpp"

#include <infiniband/verbs.h>

#include <algorithm>

#include "common/base/scope_exit.hpp"
#include "common/diagnose/topology.hpp"
#include "common/kernel/rdma_netlink.hpp"

namespace hawser::diagnose {
namespace {

constexpr uint16_t roce_udp_port = 4791;

void add_provided_devices(Machine& machine) {
    if (ibv_device** list = ::ibv_get_device_list(nullptr)) {
        const base::ScopeExit release{[list] { ::ibv_free_device_list(list); }};
        for (ibv_device** device = list; *device != nullptr; ++device) {
            machine.provided.emplace_back(::ibv_get_device_name(*device));
        }
    }
}

// sysfs shows the namespace of whoever mounted it, so netlink has the last word.
void add_namespace_facts(Machine& machine) {
    const auto exclusive = kernel::devices_are_exclusive();
    const auto indexes = kernel::device_indexes();
    if (!exclusive || !indexes) {
        return;
    }
    machine.exclusive_devices = *exclusive;
    std::erase_if(machine.rdma.devices, [&](const auto& device) { return !indexes->contains(device.name); });
    for (const auto& [device, port] : all_ports(machine)) {
        const uint32_t index = indexes->at(device.name);
        if (const auto interface = kernel::port_interface_index(index, port.number)) {
            machine.port_interfaces[{device.name, port.number}] = *interface;
        }
        if (device.soft_roce && kernel::management_qp_has_failed(index, port.number)) {
            machine.stalled.push_back(device.name);
        }
    }
}

void add_devices(Machine& machine, kernel::GidScan scan) {
    machine.rdma = kernel::read_inventory(scan);
    machine.stalled.clear();
    // Asking netlink or libibverbs would make the kernel load their modules.
    if (machine.rdma.verbs_module) {
        add_namespace_facts(machine);
    }
}

// Whether an address that should have a GID has none in the part of the tables that was read.
bool lacks_a_gid(const Machine& machine) {
    const std::vector<Port> ports = all_ports(machine);
    for (const kernel::Interface& interface : machine.interfaces) {
        const bool expected = std::any_of(ports.begin(), ports.end(), [&](const Port& port) {
            return port.is_roce() && (interface.lower_elsewhere || stands_on(machine, interface, port));
        });
        for (const kernel::InterfaceAddress& address : interface.addresses) {
            if (expected && !address.tentative && !serving_port(machine, interface, address.get())) {
                return true;
            }
        }
    }
    return false;
}

}  // namespace

Machine survey(const sockaddr* local, const sockaddr* peer) {
    Machine machine{.memory = kernel::read_locked_memory(),
                    .cgroup_limits = kernel::read_cgroup_limits(),
                    .may_bind_privileged_ports = kernel::may_bind_privileged_ports()};
    if (auto interfaces = kernel::read_interfaces()) {
        machine.interfaces = *std::move(interfaces);
    }
    add_devices(machine, kernel::GidScan::until_a_gap);
    if (lacks_a_gid(machine)) {
        add_devices(machine, kernel::GidScan::whole_table);
    }
    const auto& devices = machine.rdma.devices;
    if (machine.rdma.verbs_module && !devices.empty()) {
        add_provided_devices(machine);
    }
    if (std::any_of(devices.begin(), devices.end(), [](const auto& device) { return device.soft_roce; })) {
        const auto bound = kernel::udp_port_is_bound(roce_udp_port);
        machine.soft_roce_elsewhere = bound && !*bound;
    }
    if (is_specific(peer)) {
        machine.route = kernel::find_route(is_specific(local) ? local : nullptr, peer);
        if (const auto source = find_address(machine, local)) {
            machine.bound_route = kernel::find_route(local, peer, source->interface.index);
        }
    }
    return machine;
}

}  // namespace hawser::diagnose
