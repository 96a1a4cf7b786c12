// hawser doctor: checks this machine, and the way to a peer.
#include <fmt/format.h>
#include <infiniband/verbs.h>

#include <algorithm>

#include "base/fd.hpp"
#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/findings.hpp"
#include "cli/json.hpp"
#include "cli/probe.hpp"
#include "cli/terminal.hpp"
#include "diagnose/machine.hpp"
#include "diagnose/words.hpp"
#include "kernel/ibcmd_socket.hpp"

namespace hawser::cli {
namespace {

using diagnose::Machine;
using kernel::DeviceRecord;
using kernel::PortRecord;

// What Linux has given every process since 5.16.
constexpr uint64_t least_locked_memory = 8 << 20;

bool is_usable(const Machine& machine, const DeviceRecord& device, const PortRecord& port) {
    return !diagnose::device_fault(machine, device) && !diagnose::port_fault(machine, device, port) &&
           !diagnose::unaddressed_port(machine, device, port);
}

bool has_usable_port(const Machine& machine) {
    for (const DeviceRecord& device : machine.rdma.devices) {
        for (const PortRecord& port : device.ports) {
            if (is_usable(machine, device, port)) {
                return true;
            }
        }
    }
    return false;
}

// 0, or why the device can't be opened.
int open_error(const std::string& name) {
    ibv_device** list = ::ibv_get_device_list(nullptr);
    if (list == nullptr) {
        return errno;
    }
    const base::ScopeExit release{[list] { ::ibv_free_device_list(list); }};
    for (ibv_device** device = list; *device != nullptr; ++device) {
        if (name == ::ibv_get_device_name(*device)) {
            ibv_context* context = ::ibv_open_device(*device);
            return context != nullptr ? ::ibv_close_device(context) : base::last_errno().code;
        }
    }
    return ENODEV;
}

Finding check_port(const Machine& machine, const DeviceRecord& device, const PortRecord& port) {
    const std::string subject = fmt::format("{}/{}", base::printable(device.name), port.number);
    const auto down = diagnose::port_fault(machine, device, port);
    const auto unaddressed = diagnose::unaddressed_port(machine, device, port);
    if (down || unaddressed) {
        // A spare port that nobody has configured does no harm.
        const bool spare = unaddressed && has_usable_port(machine);
        return {subject, spare ? Verdict::note : Verdict::fault, down ? *down : *unaddressed};
    }
    const char* ethernet = device.iwarp ? "iWARP" : "RoCE";
    return all_well(subject,
                    fmt::format("active, {}, {}", port.link_layer == "Ethernet" ? ethernet : "InfiniBand",
                                fmt::join(diagnose::port_addresses(machine, port), ", ")));
}

void check_device(Findings& findings, const Machine& machine, const DeviceRecord& device) {
    const std::string subject = base::printable(device.name);
    if (const auto fault = diagnose::device_fault(machine, device)) {
        findings.push_back({subject, Verdict::fault, *fault});
    } else if (const int error = open_error(device.name)) {
        findings.push_back({subject,
                            Verdict::fault,
                            {.what = fmt::format("{} can't be opened: {}", subject, base::errno_text(error)),
                             .fix = "see what its driver says in `sudo dmesg`"}});
    }
    for (const PortRecord& port : device.ports) {
        findings.push_back(check_port(machine, device, port));
    }
}

Finding check_locked_memory(const kernel::LockedMemory& memory) {
    if (!memory.limit) {
        return all_well("memory", "locked memory is not limited");
    }
    if (*memory.limit < least_locked_memory) {
        return {"memory", Verdict::fault, diagnose::locked_memory_fault(memory, 0)};
    }
    return all_well("memory", "a process may lock " + diagnose::size_text(*memory.limit));
}

// The socket's file outlives a service that was killed, so only a connection tells.
bool ibcmd_serves(const std::string& device) {
    const auto address = kernel::ibcmd_socket_address(device);
    const base::Fd socket{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
    return address && socket &&
           (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) == 0 ||
            errno == EAGAIN);
}

void check_ibcm(Findings& findings, const Machine& machine) {
    std::vector<std::string> served;
    std::vector<std::string> unserved;
    for (const DeviceRecord& device : machine.rdma.devices) {
        if (!device.iwarp) {
            (device.has_ucm || ibcmd_serves(device.name) ? served : unserved)
                .push_back(diagnose::shell_word(device.name));
        }
    }
    if (!served.empty()) {
        findings.push_back(all_well("libibcm", fmt::format("works on {}", fmt::join(served, ", "))));
    }
    if (unserved.empty()) {
        return;
    }
    std::string fix = fmt::format("`sudo modprobe ib_umad; sudo hawser-ibcmd --device {}`", unserved[0]);
    if (machine.rdma.ib_cm_module) {
        fix +=
            "; the kernel's ib_cm may hold the port, so start it before that module loads, or add "
            "`--private-class` on both hosts";
    }
    findings.push_back(
        {"libibcm",
         Verdict::note,
         {.what =
              fmt::format("no ucm device and no hawser-ibcmd for {}, which matters only to libibcm programs",
                          fmt::join(unserved, ", ")),
          .fix = fix}});
}

void print_findings(const Findings& findings) {
    size_t width = 0;
    for (const Finding& finding : findings) {
        width = std::max(width, finding.subject.size());
    }
    for (const auto& [subject, verdict, words] : findings) {
        constexpr Colour colours[] = {Colour::green, Colour::yellow, Colour::red};
        const std::string label = fmt::format("{:<5}", verdict_name(verdict));
        say(fmt::format("{}  {:<{}}  {}", coloured(stdout, colours[static_cast<int>(verdict)], label),
                        subject, width, words.what));
        if (!words.fix.empty()) {
            say(fmt::format("{:<{}}fix: {}", "", label.size() + width + 4, words.fix));
        }
    }
}

}  // namespace

int doctor(const DoctorOptions& options) {
    const std::optional<Probe> probe =
        options.end.address.empty() ? std::nullopt : std::optional{Probe{options.end}};
    const Machine machine = diagnose::survey();
    const auto stack = diagnose::stack_fault(machine);
    Findings findings;
    if (stack) {
        findings.push_back({"kernel", Verdict::fault, *stack});
    } else {
        findings.push_back(all_well(
            "kernel", "the modules are loaded, and this user may open " + machine.rdma.cm_file.path));
        for (const DeviceRecord& device : machine.rdma.devices) {
            check_device(findings, machine, device);
        }
    }
    findings.push_back(check_locked_memory(machine.memory));
    if (!stack) {
        check_ibcm(findings, machine);
    }
    // Opening a channel would make the kernel load the modules that were just found missing.
    if (probe) {
        findings.push_back(
            stack ? Finding{"peer", Verdict::note, {.what = "not tried, because of the fault above"}}
                  : probe->run());
    }

    const auto faults = std::count_if(findings.begin(), findings.end(), [](const Finding& finding) {
        return finding.verdict == Verdict::fault;
    });
    if (options.json) {
        say(findings_json(findings, faults == 0));
    } else {
        print_findings(findings);
        say(faults == 0 ? "All is well." : fmt::format("Found {} fault{}.", faults, faults == 1 ? "" : "s"));
    }
    return faults == 0 ? 0 : exit_failure;
}

}  // namespace hawser::cli
