#include "common/diagnose/machine.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/diagnose/words.hpp"

namespace hawser::diagnose {
namespace {

using base::format;
using kernel::DeviceRecord;
using kernel::Interface;

bool lists(const std::vector<std::string>& names, const std::string& name) {
    return std::find(names.begin(), names.end(), name) != names.end();
}

std::string likely_interface(const Machine& machine) {
    for (const Interface& interface : machine.interfaces) {
        if (interface.carrier && !interface.addresses.empty() && !is_loopback(interface.addresses[0].get())) {
            return interface.name;
        }
    }
    return "INTERFACE";
}

std::optional<Diagnosis> device_file_fault(const kernel::DeviceFile& file) {
    const std::string path = shell_word(file.path);
    switch (file.error) {
        case 0:
            return std::nullopt;
        case EACCES:
            return Diagnosis{
                Cause::device_file_forbidden, "this process is not permitted to open " + path,
                format("`sudo chmod a+rx /dev/infiniband && sudo chmod a+rw %s`; give a container "
                       "`--device /dev/infiniband`",
                       path.c_str())};
        case EPERM:
            return Diagnosis{Cause::device_file_forbidden,
                             "this process is not permitted to open " + path + ", though its mode allows it",
                             "give a container `--device /dev/infiniband`, not a volume; in a systemd unit, "
                             "`DeviceAllow=`; and mount the folder without nodev"};
        case ESTALE:
            return Diagnosis{
                Cause::device_file_missing, path + " has the number of another device",
                "restart a container that outlived a reload of the driver; on a host, remove the "
                "file and `sudo udevadm trigger --action=add`"};
        default:
            return Diagnosis{Cause::device_file_missing,
                             path + " is missing, though the kernel has the device",
                             "give a container `--device /dev/infiniband`; on a host, "
                             "`sudo udevadm trigger --action=add`"};
    }
}

}  // namespace

std::string port_text(const Port& port) {
    return format("port %u of %s", port.port.number, shell_word(port.device.name).c_str());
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

std::string soft_roce_move_command(const Port& port, const std::string& interface) {
    const std::string name = shell_word(port.device.name);
    return format("`sudo rdma link delete %s && sudo rdma link add %s type rxe netdev %s`", name.c_str(),
                  name.c_str(), interface.empty() ? "INTERFACE" : shell_word(interface).c_str());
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

std::optional<Diagnosis> stack_fault(const Machine& machine) {
    const kernel::Inventory& rdma = machine.rdma;
    if (!rdma.readable) {
        return std::nullopt;
    }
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
    if (rdma.devices.empty() && machine.exclusive_devices) {
        return Diagnosis{
            Cause::other_namespace,
            "this network namespace has no RDMA device, and the kernel shares none between namespaces",
            "on the host, `rdma dev show` lists its devices, and `sudo rdma dev set DEVICE netns NAME` "
            "hands one over"};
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
                         "libibverbs has loaded no provider library for " + shell_word(device.name),
                         "`sudo apt install ibverbs-providers` or `sudo dnf install libibverbs`"};
    }
    return std::nullopt;
}

std::optional<Diagnosis> port_fault(const Machine& machine, const Port& port) {
    const std::string subject = port_text(port);
    if (port.is_infiniband() && (port.port.state == "INIT" || port.port.state == "ARMED")) {
        return Diagnosis{Cause::port_down,
                         subject + " is down: it has a link, but no subnet manager has set it up",
                         "`sudo systemctl start opensm` on one host of the fabric"};
    }
    // Soft devices can stay ACTIVE when their interface loses its carrier.
    if (const Interface* own = port.is_infiniband() ? nullptr : own_interface(machine, port)) {
        if (auto fault = interface_fault(*own, subject)) {
            return fault;
        }
    }
    if (port.port.active()) {
        return std::nullopt;
    }
    return Diagnosis{Cause::port_down, subject + " is down",
                     "check the cable and the other end; `rdma link show` tells when it is back"};
}

Diagnosis stalled_port(const Port& port, const char* evidence) {
    return {Cause::port_stalled, port_text(port) + " can make no connections: " + evidence,
            "stop the device's programs, then " + soft_roce_move_command(port, port.port.interface)};
}

std::optional<Diagnosis> mute_port(const Machine& machine, const Port& port) {
    if (port.device.soft_roce && machine.soft_roce_elsewhere) {
        return Diagnosis{Cause::other_namespace,
                         port_text(port) +
                             " carries nothing here: Soft-RoCE has its UDP socket in another "
                             "network namespace",
                         "run in the host's namespace, as with `--network host`"};
    }
    if (lists(machine.stalled, port.device.name)) {
        return stalled_port(port, "the kernel's management QP has failed");
    }
    return std::nullopt;
}

Diagnosis unaddressed_port(const Machine& machine, const Port& port) {
    const std::string what = port_text(port) + " has no IP address";
    if (const Interface* own = own_interface(machine, port)) {
        const Interface* master = find_interface(machine, own->master);
        return {Cause::no_address, what,
                format("`sudo ip address add ADDRESS/PREFIX dev %s`",
                       shell_word(master != nullptr ? master->name : own->name).c_str())};
    }
    if (port.is_infiniband()) {
        return {Cause::no_address, what + ", and no IPoIB interface in this network namespace",
                "`sudo modprobe ib_ipoib`, then give the new interface an address; a container needs "
                "`--network host` or an IPoIB interface of its own"};
    }
    return {Cause::other_namespace, what + " in this network namespace, and its interface is not in it",
            "give a container `--network host`, or a macvlan or a virtual function of that interface"};
}

}  // namespace hawser::diagnose
