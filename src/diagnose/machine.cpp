#include "diagnose/machine.hpp"

#include <infiniband/verbs.h>
#include <netinet/in.h>

#include <algorithm>

#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "diagnose/words.hpp"
#include "kernel/management_qp.hpp"

namespace hawser::diagnose {
namespace {

using base::format;
using kernel::DeviceRecord;
using kernel::Interface;
using kernel::PortRecord;

const sockaddr* as_address(const sockaddr_storage& storage) {
    return reinterpret_cast<const sockaddr*>(&storage);
}

bool lists(const std::vector<std::string>& names, const std::string& name) {
    return std::find(names.begin(), names.end(), name) != names.end();
}

bool is_specific(const sockaddr* address) {
    const auto ip = kernel::ip_bytes(address);
    return std::any_of(ip.begin(), ip.end(), [](unsigned char byte) { return byte != 0; });
}

bool is_link_local(const sockaddr* address) {
    const auto ip = kernel::ip_bytes(address);
    return ip.size() == sizeof(in6_addr) && ip[0] == 0xfe && (ip[1] & 0xc0) == 0x80;
}

bool leads_to(const Interface& interface, const PortRecord& port) {
    return lists(port.interfaces, interface.name) ||
           std::any_of(interface.lower.begin(), interface.lower.end(),
                       [&](const std::string& lower) { return lists(port.interfaces, lower); });
}

const Interface* interface_with_address(const Machine& machine, const sockaddr* address) {
    const auto wanted = kernel::ip_bytes(address);
    for (const Interface& interface : machine.interfaces) {
        for (const sockaddr_storage& own : interface.addresses) {
            const auto ip = kernel::ip_bytes(as_address(own));
            if (std::equal(ip.begin(), ip.end(), wanted.begin(), wanted.end())) {
                return &interface;
            }
        }
    }
    return nullptr;
}

// The kernel serves a loopback address from the first active port, which works on InfiniBand alone,
// unless a soft device has been put on the loopback interface itself.
bool loopback_works(const Machine& machine) {
    const PortRecord* first_active = nullptr;
    for (const DeviceRecord& device : machine.rdma.devices) {
        for (const PortRecord& port : device.ports) {
            // Soft iWARP on an interface with no MAC address can't be traced to it.
            if (lists(port.interfaces, "lo") || (device.iwarp && port.interfaces.empty())) {
                return true;
            }
            first_active = first_active == nullptr && port.active() ? &port : first_active;
        }
    }
    return first_active != nullptr && first_active->link_layer == "InfiniBand";
}

bool is_soft_roce(const Machine& machine, const std::string& name) {
    return std::any_of(machine.rdma.devices.begin(), machine.rdma.devices.end(),
                       [&](const DeviceRecord& device) { return device.name == name && device.soft_roce; });
}

void add_provided_devices(Machine& machine) {
    if (ibv_device** list = ::ibv_get_device_list(nullptr)) {
        const base::ScopeExit release{[list] { ::ibv_free_device_list(list); }};
        for (ibv_device** device = list; *device != nullptr; ++device) {
            const std::string& name = machine.provided.emplace_back(::ibv_get_device_name(*device));
            if (is_soft_roce(machine, name) &&
                kernel::management_qp_has_failed(static_cast<uint32_t>(::ibv_get_device_index(*device)), 1)) {
                machine.stalled.push_back(name);
            }
        }
    }
}

std::string soft_roce_command(const Machine& machine, const std::string& interface) {
    const auto& devices = machine.rdma.devices;
    std::string name = "rxe0";
    for (int number = 1; std::any_of(devices.begin(), devices.end(), [&](auto& d) { return d.name == name; });
         ++number) {
        name = format("rxe%d", number);
    }
    return format("`sudo rdma link add %s type rxe netdev %s`", name.c_str(), shell_word(interface).c_str());
}

std::string likely_interface(const Machine& machine) {
    for (const Interface& interface : machine.interfaces) {
        if (interface.carrier && !interface.addresses.empty() &&
            !is_loopback(as_address(interface.addresses[0]))) {
            return interface.name;
        }
    }
    return "INTERFACE";
}

std::string use_a_device_address(const Machine& machine) {
    for (const DeviceRecord& device : machine.rdma.devices) {
        for (const PortRecord& port : device.ports) {
            if (const auto addresses = port_addresses(machine, port); port.active() && !addresses.empty()) {
                return format("use an address of an RDMA device, such as %s on %s", addresses[0].c_str(),
                              shell_word(device.name).c_str());
            }
        }
    }
    return "use an address of an RDMA device (`rdma link show` names their interfaces)";
}

std::optional<Diagnosis> device_file_fault(const kernel::DeviceFile& file) {
    const std::string path = shell_word(file.path);
    if (file.error == 0) {
        return std::nullopt;
    }
    if (file.error == EACCES || file.error == EPERM) {
        return Diagnosis{Cause::device_file_forbidden, "this process is not permitted to open " + path,
                         format("`sudo chmod a+rx /dev/infiniband && sudo chmod a+rw %s`; give a container "
                                "`--device /dev/infiniband`",
                                path.c_str())};
    }
    return Diagnosis{Cause::device_file_missing, path + " is missing, though the kernel has the device",
                     "give a container `--device /dev/infiniband`; on a host, "
                     "`sudo udevadm trigger --action=add`"};
}

std::optional<Diagnosis> interface_fault(const Interface& interface, const std::string& subject) {
    const std::string name = shell_word(interface.name);
    if (!interface.enabled) {
        return Diagnosis{Cause::port_down,
                         format("%s is down: %s is switched off", subject.c_str(), name.c_str()),
                         format("`sudo ip link set %s up`", name.c_str())};
    }
    if (!interface.carrier) {
        return Diagnosis{Cause::port_down,
                         format("%s is down: %s has no carrier", subject.c_str(), name.c_str()),
                         format("check the cable and the other end; `ip link show %s` tells when it is back",
                                name.c_str())};
    }
    return std::nullopt;
}

std::string port_text(const DeviceRecord& device, const PortRecord& port) {
    return format("port %u of %s", port.number, shell_word(device.name).c_str());
}

Diagnosis stalled_port(const DeviceRecord& device, const PortRecord& port) {
    const std::string name = shell_word(device.name);
    const std::string interface = port.interfaces.empty() ? "INTERFACE" : shell_word(port.interfaces[0]);
    return {Cause::port_stalled,
            port_text(device, port) + " can make no connections: the kernel's management QP has failed",
            format("stop the device's programs, then `sudo rdma link delete %s && "
                   "sudo rdma link add %s type rxe netdev %s`",
                   name.c_str(), name.c_str(), interface.c_str())};
}

// `role` is the start of a sentence that the interface's name ends: "192.0.2.1 is on".
std::optional<Diagnosis> fault_behind(const Machine& machine, const Interface& interface,
                                      const std::string& role) {
    std::optional<Diagnosis> fault;
    for (const DeviceRecord& device : machine.rdma.devices) {
        for (const PortRecord& port : device.ports) {
            if (!leads_to(interface, port)) {
                continue;
            }
            fault = device_fault(machine, device);
            fault = fault ? fault : port_fault(machine, device, port);
            if (!fault) {
                return interface_fault(interface, "the way to " + port_text(device, port));
            }
        }
    }
    if (fault || interface.infiniband) {
        return fault;
    }
    return Diagnosis{
        Cause::no_device_on_interface,
        format("%s %s, which has no RDMA device", role.c_str(), shell_word(interface.name).c_str()),
        use_a_device_address(machine) + ", or add Soft-RoCE with " +
            soft_roce_command(machine, interface.name)};
}

std::optional<Diagnosis> source_fault(const Machine& machine, const sockaddr* local) {
    if (const Interface* owner = interface_with_address(machine, local)) {
        return fault_behind(machine, *owner, host_text(local) + " is on");
    }
    return Diagnosis{Cause::address_not_local, host_text(local) + " is not an address of this machine",
                     use_a_device_address(machine)};
}

std::optional<Diagnosis> route_fault(const Machine& machine, const sockaddr* peer, bool source_chosen) {
    const std::string host = host_text(peer);
    if (const Interface* owner = interface_with_address(machine, peer)) {
        return fault_behind(machine, *owner, host + " is on");
    }
    // EACCES and EINVAL are the answers of "prohibit" and "blackhole" routes.
    const int error = machine.route ? machine.route->error() : 0;
    if (error == ENETUNREACH || error == EHOSTUNREACH || error == EACCES || error == EINVAL) {
        return Diagnosis{
            Cause::no_route, "there is no route to " + host,
            format("check the address, or `sudo ip route add %s via GATEWAY`", shell_word(host).c_str())};
    }
    for (const Interface& interface : machine.interfaces) {
        if (!source_chosen && machine.route && error == 0 && interface.index == **machine.route) {
            return fault_behind(machine, interface, format("the route to %s leaves by", host.c_str()));
        }
    }
    return std::nullopt;
}

}  // namespace

bool is_loopback(const sockaddr* address) {
    const auto ip = kernel::ip_bytes(address);
    return ip.size() == sizeof(in_addr)
               ? ip[0] == IN_LOOPBACKNET
               : !ip.empty() && std::equal(ip.begin(), ip.end(), in6addr_loopback.s6_addr);
}

Machine survey(const sockaddr* local, const sockaddr* peer) {
    Machine machine{.rdma = kernel::read_inventory(), .memory = kernel::read_locked_memory()};
    // Asking libibverbs would make the kernel load ib_uverbs.
    if (machine.rdma.verbs_module && !machine.rdma.devices.empty()) {
        add_provided_devices(machine);
    }
    if (auto interfaces = kernel::read_interfaces()) {
        machine.interfaces = *std::move(interfaces);
    }
    if (is_specific(peer)) {
        machine.route = kernel::route_interface(is_specific(local) ? local : nullptr, peer);
    }
    return machine;
}

std::optional<Diagnosis> stack_fault(const Machine& machine) {
    const kernel::Inventory& rdma = machine.rdma;
    if (!rdma.sysfs_mounted) {
        return Diagnosis{Cause::no_sysfs, "/sys is not mounted, so no RDMA device can be found",
                         "`sudo mount -t sysfs sysfs /sys`"};
    }
    if (!rdma.verbs_module || !rdma.cm_module) {
        return Diagnosis{Cause::modules_not_loaded,
                         rdma.verbs_module ? "the kernel module rdma_ucm is not loaded"
                                           : "the kernel modules ib_uverbs and rdma_ucm are not loaded",
                         "`sudo modprobe rdma_ucm` (for a container, on its host)"};
    }
    if (rdma.devices.empty()) {
        return Diagnosis{
            Cause::no_device, "this machine has no RDMA device",
            "load your adapter's driver (such as `sudo modprobe mlx5_ib`), or add Soft-RoCE with " +
                soft_roce_command(machine, likely_interface(machine))};
    }
    return device_file_fault(rdma.cm_file);
}

std::optional<Diagnosis> device_fault(const Machine& machine, const DeviceRecord& device) {
    if (auto fault = device.verbs_file ? device_file_fault(*device.verbs_file) : std::nullopt) {
        return fault;
    }
    if (!lists(machine.provided, device.name)) {
        return Diagnosis{Cause::no_provider,
                         "libibverbs has no provider library for " + shell_word(device.name),
                         "`sudo apt install ibverbs-providers` or `sudo dnf install libibverbs`"};
    }
    return std::nullopt;
}

std::optional<Diagnosis> port_fault(const Machine& machine, const DeviceRecord& device,
                                    const PortRecord& port) {
    const std::string subject = port_text(device, port);
    if (port.state == "INIT" || port.state == "ARMED") {
        return Diagnosis{Cause::port_down,
                         subject + " is down: it has a link, but no subnet manager has set it up",
                         "`sudo systemctl start opensm` on one host of the fabric"};
    }
    // The first is the port's own; soft devices can stay ACTIVE when it loses its carrier.
    for (const Interface& interface : machine.interfaces) {
        if (port.link_layer == "Ethernet" && !port.interfaces.empty() &&
            interface.name == port.interfaces[0]) {
            if (auto fault = interface_fault(interface, subject)) {
                return fault;
            }
        }
    }
    if (port.active()) {
        return lists(machine.stalled, device.name) ? std::optional{stalled_port(device, port)} : std::nullopt;
    }
    return Diagnosis{Cause::port_down, subject + " is down",
                     "check the cable and the other end; `rdma link show` tells when it is back"};
}

std::optional<Diagnosis> unaddressed_port(const Machine& machine, const DeviceRecord& device,
                                          const PortRecord& port) {
    if (!port_addresses(machine, port).empty()) {
        return std::nullopt;
    }
    const std::string what = port_text(device, port) + " has no IP address";
    if (port.interfaces.empty() && port.link_layer == "InfiniBand") {
        return Diagnosis{Cause::no_address, what,
                         "`sudo modprobe ib_ipoib`, then give the new interface an address"};
    }
    const std::string name = port.interfaces.empty() ? "INTERFACE" : shell_word(port.interfaces[0]);
    return Diagnosis{Cause::no_address, what,
                     format("`sudo ip address add ADDRESS/PREFIX dev %s`", name.c_str())};
}

std::optional<Diagnosis> way_fault(const Machine& machine, const sockaddr* local, const sockaddr* peer) {
    for (const sockaddr* address : {peer, local}) {
        if (is_loopback(address)) {
            if (loopback_works(machine)) {
                return std::nullopt;
            }
            return Diagnosis{Cause::loopback,
                             host_text(address) + " is a loopback address, which has no RDMA device",
                             use_a_device_address(machine) + ", even within one machine"};
        }
    }
    if (machine.interfaces.empty()) {
        return std::nullopt;  // they couldn't be read
    }
    if (auto fault = is_specific(local) ? source_fault(machine, local) : std::nullopt) {
        return fault;
    }
    return is_specific(peer) ? route_fault(machine, peer, is_specific(local)) : std::nullopt;
}

Diagnosis locked_memory_fault(const kernel::LockedMemory& memory, size_t wanted) {
    std::string what =
        format("the locked-memory limit of %s is too low", size_text(memory.limit.value_or(0)).c_str());
    if (wanted != 0) {
        what += format(" for %s more, with %s pinned", size_text(wanted).c_str(),
                       size_text(memory.pinned).c_str());
    }
    return {Cause::locked_memory, what,
            "`sudo prlimit --memlock=unlimited --pid $$` in this shell, `LimitMEMLOCK=infinity` in a systemd "
            "unit, or `--ulimit memlock=-1` for a container"};
}

std::vector<std::string> port_addresses(const Machine& machine, const PortRecord& port) {
    std::vector<std::string> addresses;
    for (const Interface& interface : machine.interfaces) {
        for (const sockaddr_storage& address : interface.addresses) {
            if (leads_to(interface, port) && !is_link_local(as_address(address))) {
                addresses.push_back(host_text(as_address(address)));
            }
        }
    }
    return addresses;
}

}  // namespace hawser::diagnose
