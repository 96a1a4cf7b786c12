#include "common/diagnose/way.hpp"

#include <algorithm>
#include <cerrno>

#include "common/base/text.hpp"
#include "common/diagnose/machine.hpp"
#include "common/diagnose/words.hpp"

namespace hawser::diagnose {
namespace {

// RoCE's smallest packet carries 256 bytes, and the kernel allows 96 for the headers.
constexpr unsigned least_roce_mtu = 256 + 96;

// The kernel serves a loopback address from the first active port, which works on InfiniBand alone,
// unless a soft device has been put on the loopback interface itself.
bool loopback_works(const Machine& machine) {
    const std::vector<Port> ports = all_ports(machine);
    const auto first_active =
        std::find_if(ports.begin(), ports.end(), [](const Port& port) { return port.port.active(); });
    return (first_active != ports.end() && first_active->is_infiniband()) ||
           std::any_of(ports.begin(), ports.end(), [&](const Port& port) {
               const kernel::Interface* own = own_interface(machine, port);
               return own != nullptr && own->name == "lo";
           });
}

std::string use_a_device_address(const Machine& machine) {
    for (const Port& port : all_ports(machine)) {
        for (const auto& [interface, address] : addresses_near(machine, port)) {
            if (port.port.active() && !is_link_local(address.get()) &&
                serves(machine, port, interface, address.get())) {
                return base::format("use an address of an RDMA device, such as %s on %s",
                                    host_text(address.get()).c_str(), shell_word(port.device.name).c_str());
            }
        }
    }
    return "use an address of an RDMA device (`rdma link show` names their interfaces)";
}

std::optional<Diagnosis> fault_of_port(const Machine& machine, const Port& port,
                                       const kernel::Interface& interface) {
    auto fault = device_fault(machine, port.device);
    fault = fault ? fault : port_fault(machine, port);
    fault = fault ? fault : interface_fault(interface, "the way to " + port_text(port));
    if (!fault && port.is_roce() && interface.mtu < least_roce_mtu) {
        const std::string name = shell_word(interface.name);
        return Diagnosis{Cause::mtu,
                         base::format("the MTU of %s is %u, too small for RoCE", name.c_str(), interface.mtu),
                         base::format("`sudo ip link set %s mtu 1500`", name.c_str())};
    }
    return fault;
}

Diagnosis missing_gid(const Machine& machine, const Port& port, const kernel::Interface& interface,
                      const sockaddr* address) {
    const std::string what =
        base::format("%s on %s is not in the GID table of %s", host_text(address).c_str(),
                     shell_word(interface.name).c_str(), port_text(port).c_str());
    const kernel::Interface& own = *own_interface(machine, port);
    if (own.standby) {
        return {Cause::no_gid,
                what + ", whose interface " + shell_word(own.name) + " is a standby member of a bond",
                "give the bond's active member an RDMA device, or make this member the active one"};
    }
    return {Cause::no_gid, what,
            base::format("the table may be full, or the driver may not follow this kind of interface; see "
                         "`ibv_devinfo -v -d %s` and `sudo dmesg`",
                         shell_word(port.device.name).c_str())};
}

Diagnosis no_device_on(const Machine& machine, const kernel::Interface& interface, const std::string& role) {
    Diagnosis fault{
        Cause::no_device_on_interface,
        base::format("%s %s, which has no RDMA device", role.c_str(), shell_word(interface.name).c_str()),
        use_a_device_address(machine) + ", or add Soft-RoCE with " +
            soft_roce_command(machine, interface.name)};
    const std::vector<Port> ports = all_ports(machine);
    if (std::all_of(ports.begin(), ports.end(), [&](const Port& port) {
            return own_interface(machine, port) == nullptr && addresses_near(machine, port).empty();
        })) {
        fault.what += "; no device has its interface in this network namespace";
        fault.fix =
            "give a container `--network host`, or a macvlan or a virtual function of an RDMA interface";
    }
    return fault;
}

// `role` is the start of a sentence that the interface's name ends: "192.0.2.1 is on".
std::optional<Diagnosis> fault_behind(const Machine& machine, const kernel::Interface& interface,
                                      const sockaddr* address, const std::string& role) {
    if (const auto port = serving_port(machine, interface, address)) {
        return fault_of_port(machine, *port, interface);
    }
    for (const Port& port : all_ports(machine)) {
        if (stands_on(machine, interface, port)) {
            const auto fault = fault_of_port(machine, port, interface);
            return fault ? *fault : missing_gid(machine, port, interface, address);
        }
    }
    return no_device_on(machine, interface, role);
}

std::optional<Diagnosis> own_address_fault(const Machine& machine, const sockaddr* address) {
    auto fault = ownership_fault(machine, address);
    const auto local = find_address(machine, address);
    if (!local) {
        return fault;
    }
    // Detection can't finish on a link that is down, and then the link is the cause.
    if (fault && local->interface.carrier) {
        return fault;
    }
    return fault_behind(machine, local->interface, address, host_text(address) + " is on");
}

// EACCES and EINVAL are the answers of "prohibit" and "blackhole" routes.
bool is_unroutable(const std::optional<base::Result<kernel::Route>>& route) {
    const int error = route ? route->error() : 0;
    return error == ENETUNREACH || error == EHOSTUNREACH || error == EACCES || error == EINVAL;
}

const kernel::Route* found_route(const std::optional<base::Result<kernel::Route>>& route) {
    return route && *route ? &**route : nullptr;
}

std::optional<Diagnosis> route_fault(const Machine& machine, const sockaddr* local, const sockaddr* peer) {
    const std::string host = host_text(peer);
    if (find_address(machine, peer)) {
        return own_address_fault(machine, peer);
    }
    if (is_unroutable(machine.route) && found_route(machine.bound_route) == nullptr) {
        return Diagnosis{Cause::no_route, "there is no route to " + host,
                         base::format("check the address, or `sudo ip route add %s via GATEWAY`",
                                      shell_word(host).c_str())};
    }
    const kernel::Route* route = is_specific(local) ? nullptr : found_route(machine.route);
    const kernel::Interface* way_out = route != nullptr ? find_interface(machine, route->interface) : nullptr;
    if (way_out == nullptr) {
        return std::nullopt;
    }
    const std::string role = base::format("the route to %s leaves by", host.c_str());
    auto fault = fault_behind(machine, *way_out, route->source.get(), role);
    const auto source = find_address(machine, route->source.get());
    if (fault && fault->cause == Cause::no_gid && (!source || &source->interface != way_out)) {
        fault->what = base::format("%s %s, but its source address is not on that interface", role.c_str(),
                                   shell_word(way_out->name).c_str());
        fault->fix = base::format("bind an address of %s, or change the `src` that `ip route get %s` shows",
                                  shell_word(way_out->name).c_str(), shell_word(host).c_str());
    }
    return fault;
}

// Soft-RoCE takes a packet only if the IP stack got it from the device's own interface, or from a VLAN on
// that.
std::optional<Diagnosis> deaf_address(const Machine& machine, const Port& port, const LocalAddress& local) {
    const kernel::Interface* own = own_interface(machine, port);
    const kernel::Interface& upper = local.interface;
    if (!port.device.soft_roce || own == nullptr || &upper == own || upper.kind == "vlan") {
        return std::nullopt;
    }
    return Diagnosis{Cause::stacked_interface,
                     base::format("%s is on the %s %s, and %s receives only what arrives on %s itself",
                                  host_text(local.address.get()).c_str(), base::printable(upper.kind).c_str(),
                                  shell_word(upper.name).c_str(), shell_word(port.device.name).c_str(),
                                  shell_word(own->name).c_str()),
                     "move the Soft-RoCE device with " + soft_roce_move_command(port, upper.name)};
}

// An id that has a local address sends only by that address's interface.
std::optional<Diagnosis> remote_loss(const Machine& machine, const Port& port, const LocalAddress& local,
                                     const sockaddr* peer) {
    const std::string host = host_text(peer);
    const std::string source = host_text(local.address.get());
    const std::string name = shell_word(local.interface.name);
    if (is_unroutable(machine.bound_route)) {
        return Diagnosis{
            Cause::no_route,
            base::format("no route to %s leaves by %s, which has the local address %s", host.c_str(),
                         name.c_str(), source.c_str()),
            base::format("choose another local address, or `sudo ip route add %s via GATEWAY dev %s`",
                         shell_word(host).c_str(), name.c_str())};
    }
    const kernel::Route* usual = found_route(machine.route);
    const kernel::Interface* way_back =
        usual != nullptr ? find_interface(machine, usual->interface) : nullptr;
    if (peer->sa_family == AF_INET && local.interface.strict_reverse_path && way_back != nullptr &&
        way_back != &local.interface) {
        return Diagnosis{
            Cause::reverse_path,
            base::format("rp_filter is strict on %s, and the route from %s to %s leaves by %s, so the IP "
                         "stack drops that host's packets and ARP requests",
                         name.c_str(), source.c_str(), host.c_str(), shell_word(way_back->name).c_str()),
            base::format("give %s a routing table of its own with `ip rule`, or `sudo sysctl %s=2`",
                         source.c_str(),
                         shell_word("net/ipv4/conf/" + local.interface.name + "/rp_filter").c_str())};
    }
    if (port.port.roce_v1 && gateway_to_peer(machine) != nullptr) {
        return Diagnosis{
            Cause::roce_version,
            base::format("%s uses RoCE v1, which can't cross the router on the way to %s",
                         port_text(port).c_str(), host.c_str()),
            "set its default_roce_mode in /sys/kernel/config/rdma_cm to `RoCE v2`, or use one subnet"};
    }
    return std::nullopt;
}

// The address that the connection has at this end, or would get.
std::optional<LocalAddress> source_towards(const Machine& machine, const sockaddr* local) {
    const kernel::Route* route = is_specific(local) ? nullptr : found_route(machine.route);
    return find_address(machine, route != nullptr ? route->source.get() : local);
}

}  // namespace

std::optional<Diagnosis> tentative_address(const LocalAddress& local) {
    const std::string host = host_text(local.address.get());
    const std::string name = shell_word(local.interface.name);
    if (local.address.duplicate) {
        return Diagnosis{Cause::address_duplicate,
                         base::format("%s on %s is unusable: IPv6 found another interface with that address",
                                      host.c_str(), name.c_str()),
                         "give one of the two another address, then delete this one and add it again"};
    }
    if (local.address.tentative) {
        return Diagnosis{
            Cause::address_tentative,
            base::format("%s on %s is tentative: IPv6 duplicate address detection has not finished",
                         host.c_str(), name.c_str()),
            base::format(
                "wait until `ip address show %s tentative` is empty, or add the address with `nodad`",
                name.c_str())};
    }
    return std::nullopt;
}

std::optional<Diagnosis> ownership_fault(const Machine& machine, const sockaddr* local) {
    if (!is_specific(local) || is_loopback(local) || machine.interfaces.empty()) {
        return std::nullopt;
    }
    const std::string host = host_text(local);
    const auto found = find_address(machine, local);
    if (!found) {
        return Diagnosis{Cause::address_not_local,
                         host + " is not an address of this machine, or not in this network namespace",
                         use_a_device_address(machine)};
    }
    return tentative_address(*found);
}

std::optional<Diagnosis> way_fault(const Machine& machine, const sockaddr* local, const sockaddr* peer) {
    if (machine.interfaces.empty() || !machine.rdma.readable) {
        return std::nullopt;
    }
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
    if (auto fault = own_address_fault(machine, local)) {
        return fault;
    }
    return is_specific(peer) ? route_fault(machine, local, peer) : std::nullopt;
}

std::optional<Diagnosis> loss_fault(const Machine& machine, const sockaddr* local, const sockaddr* peer) {
    const auto source = source_towards(machine, local);
    const auto local_peer = find_address(machine, peer);
    for (const auto& end : {source, local_peer}) {
        const auto port = end ? serving_port(machine, end->interface, end->address.get()) : std::nullopt;
        if (!port) {
            continue;
        }
        auto fault =
            !local_peer && is_specific(peer) ? remote_loss(machine, *port, *end, peer) : std::nullopt;
        fault = fault ? fault : mute_port(machine, *port);
        fault = fault ? fault : deaf_address(machine, *port, *end);
        if (fault) {
            return fault;
        }
    }
    return std::nullopt;
}

std::optional<Diagnosis> arp_flux_risk(const Machine& machine, const sockaddr* local) {
    const auto source = source_towards(machine, local);
    const kernel::Interface* other = source ? subnet_sharer(machine, *source) : nullptr;
    if (other == nullptr || !other->answers_any_arp) {
        return std::nullopt;
    }
    return Diagnosis{
        Cause::arp_flux,
        base::format("%s is on the subnet of %s and may answer ARP for it, which would send peers to the "
                     "wrong port",
                     shell_word(other->name).c_str(), host_text(source->address.get()).c_str()),
        "`sudo sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2`"};
}

const sockaddr* gateway_to_peer(const Machine& machine) {
    const kernel::Route* route = found_route(machine.bound_route ? machine.bound_route : machine.route);
    return route != nullptr && is_specific(route->gateway.get()) ? route->gateway.get() : nullptr;
}

}  // namespace hawser::diagnose
