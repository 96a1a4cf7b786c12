// hawser doctor: checks this machine, and the way to a peer.
#include <fmt/format.h>
#include <infiniband/verbs.h>

#include <algorithm>

#include "cli/attempt.hpp"
#include "cli/commands.hpp"
#include "cli/findings.hpp"
#include "cli/json.hpp"
#include "cli/probe.hpp"
#include "cli/terminal.hpp"
#include "common/base/fd.hpp"
#include "common/base/scope_exit.hpp"
#include "common/base/text.hpp"
#include "common/diagnose/limits.hpp"
#include "common/diagnose/machine.hpp"
#include "common/diagnose/way.hpp"
#include "common/diagnose/words.hpp"
#include "common/kernel/ibcmd_socket.hpp"

namespace hawser::cli {
namespace {

using diagnose::Machine;
using diagnose::Port;
using kernel::DeviceRecord;

// What Linux has given every process since 5.16.
constexpr uint64_t least_locked_memory = 8 << 20;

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

// The addresses near a port, sorted by what the kernel does with them.
struct PortSurvey {
    Port port;
    std::optional<diagnose::Diagnosis> fault;  // of the port itself
    std::vector<diagnose::LocalAddress> usable;
    std::vector<diagnose::LocalAddress> usable_link_local;
    std::vector<diagnose::Diagnosis> unusable;
    bool configured = false;  // it has more than the link-local addresses that come by themselves
    bool standby = false;     // another port serves its addresses, as in a bond
};

std::optional<diagnose::Diagnosis> address_fault(const Machine& machine,
                                                 const diagnose::LocalAddress& local) {
    const sockaddr* address = local.address.get();
    auto fault = diagnose::tentative_address(local);
    fault = fault ? fault : diagnose::way_fault(machine, address, nullptr);
    fault = fault ? fault : diagnose::loss_fault(machine, address, nullptr);
    if (fault) {
        return fault;
    }
    Attempt attempt{Address{address}, {}, {}};
    return attempt.bind() ? std::nullopt : std::optional{attempt.diagnosis()};
}

// If the device does not open, no address can be tried.
PortSurvey survey_port(const Machine& machine, const Port& port, bool opens) {
    PortSurvey found{port, diagnose::port_fault(machine, port)};
    const std::vector<diagnose::LocalAddress> addresses = diagnose::addresses_near(machine, port);
    if (!found.fault && !addresses.empty()) {
        found.fault = diagnose::mute_port(machine, port);
    }
    for (const diagnose::LocalAddress& local : addresses) {
        const sockaddr* address = local.address.get();
        const bool link_local = diagnose::is_link_local(address);
        found.configured = found.configured || !link_local;
        if (found.fault || !opens) {
            continue;
        }
        if (!diagnose::serves(machine, port, local.interface, address) &&
            diagnose::serving_port(machine, local.interface, address)) {
            found.standby = true;
        } else if (auto fault = address_fault(machine, local); !fault) {
            (link_local ? found.usable_link_local : found.usable).push_back(local);
        } else if (!link_local) {
            found.unusable.push_back(*std::move(fault));
        }
    }
    if (!found.usable.empty()) {
        found.fault = self_test(machine, Address{found.usable[0].address.get()});
    }
    return found;
}

std::string addresses_text(const std::vector<diagnose::LocalAddress>& addresses) {
    std::vector<std::string> texts;
    texts.reserve(addresses.size());
    for (const diagnose::LocalAddress& local : addresses) {
        texts.push_back(diagnose::host_text(local.address.get()));
    }
    return fmt::format("{}", fmt::join(texts, ", "));
}

const char* transport_text(const Port& port) {
    if (port.is_roce()) {
        return port.port.roce_v1 ? "RoCE v1" : "RoCE";
    }
    return port.is_infiniband() ? "InfiniBand" : "iWARP";
}

void add_port_findings(Findings& findings, const Machine& machine, const PortSurvey& found,
                       bool any_port_works) {
    const Port& port = found.port;
    const std::string subject = fmt::format("{}/{}", base::printable(port.device.name), port.port.number);
    // A spare port that nobody has configured does no harm.
    const Verdict if_unusable = !found.configured && any_port_works ? Verdict::note : Verdict::fault;
    if (found.fault) {
        findings.push_back({subject, if_unusable, *found.fault});
    } else if (!found.usable.empty()) {
        findings.push_back(all_well(
            subject, fmt::format("active, {}, {}", transport_text(port), addresses_text(found.usable))));
    } else if (found.standby) {
        findings.push_back(
            {subject, Verdict::note, {.what = "another port serves the addresses of its interface"}});
    } else if (!found.configured) {
        Finding& finding =
            findings.emplace_back(Finding{subject, if_unusable, diagnose::unaddressed_port(machine, port)});
        if (!found.usable_link_local.empty()) {
            finding.words.what = fmt::format("active, {}, with only link-local addresses: {}",
                                             transport_text(port), addresses_text(found.usable_link_local));
        }
    }
    for (const diagnose::Diagnosis& fault : found.unusable) {
        findings.push_back({subject, found.usable.empty() ? Verdict::fault : Verdict::note, fault});
    }
}

std::optional<diagnose::Diagnosis> opening_fault(const Machine& machine, const DeviceRecord& device) {
    if (auto fault = diagnose::device_fault(machine, device)) {
        return fault;
    }
    const int error = open_error(device.name);
    if (error == 0) {
        return std::nullopt;
    }
    Machine own_limits = machine;
    std::erase_if(own_limits.cgroup_limits,
                  [&](const auto& limit) { return limit.most.device != device.name; });
    diagnose::Diagnosis fault =
        diagnose::explain_by_limits({.step = diagnose::Step::open, .error = error}, own_limits)
            .value_or(diagnose::Diagnosis{.what = base::errno_text(error),
                                          .fix = "see what its driver says in `sudo dmesg`"});
    fault.what = fmt::format("{} can't be opened: {}", base::printable(device.name), fault.what);
    return fault;
}

void check_devices(Findings& findings, const Machine& machine) {
    // Before any bind, which leaves its device open and would count against a cgroup's limit.
    std::vector<const DeviceRecord*> closed;
    for (const DeviceRecord& device : machine.rdma.devices) {
        if (auto fault = opening_fault(machine, device)) {
            findings.push_back({base::printable(device.name), Verdict::fault, *std::move(fault)});
            closed.push_back(&device);
        }
    }
    std::vector<PortSurvey> ports;
    for (const Port& port : diagnose::all_ports(machine)) {
        ports.push_back(
            survey_port(machine, port, std::count(closed.begin(), closed.end(), &port.device) == 0));
    }
    const bool any_port_works = std::any_of(ports.begin(), ports.end(), [](const PortSurvey& found) {
        return !found.usable.empty() || !found.usable_link_local.empty();
    });
    std::optional<diagnose::Diagnosis> flux;
    for (const PortSurvey& found : ports) {
        add_port_findings(findings, machine, found, any_port_works);
        for (const diagnose::LocalAddress& local : found.usable) {
            flux = flux ? flux : diagnose::arp_flux_risk(machine, local.address.get());
        }
    }
    if (flux) {
        findings.push_back({"network", Verdict::note, *flux});
    }
}

// A limit on open contexts that is in the way shows when its device is opened.
void check_cgroup(Findings& findings, const Machine& machine) {
    for (const kernel::CgroupLimit& limit : machine.cgroup_limits) {
        diagnose::Diagnosis words = diagnose::cgroup_limit_words(limit);
        if (!diagnose::is_exhausted(limit)) {
            findings.push_back(all_well("cgroup", words.what));
        } else if (limit.most.resource == "hca_object") {
            findings.push_back({"cgroup", Verdict::fault, std::move(words)});
        }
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
        findings.push_back(all_well(
            "libibcm", fmt::format("a ucm device or hawser-ibcmd serves {}", fmt::join(served, ", "))));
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
    if (!machine.rdma.readable || machine.interfaces.empty()) {
        throw std::runtime_error{
            "can't read /sys or list the network interfaces, so nothing can be checked; "
            "a sandbox must allow sysfs and AF_NETLINK"};
    }
    const auto stack = diagnose::stack_fault(machine);
    Findings findings;
    if (stack) {
        findings.push_back({"kernel", Verdict::fault, *stack});
    } else {
        findings.push_back(all_well(
            "kernel", "the modules are loaded, and this user may open " + machine.rdma.cm_file.path));
        check_devices(findings, machine);
        check_cgroup(findings, machine);
    }
    findings.push_back(check_locked_memory(machine.memory));
    if (!stack) {
        check_ibcm(findings, machine);
    }
    // Opening a channel would make the kernel load the modules that were just found missing.
    if (probe && stack) {
        findings.push_back({"peer", Verdict::note, {.what = "not tried, because of the fault above"}});
    } else if (probe) {
        const Findings way = probe->run();
        findings.insert(findings.end(), way.begin(), way.end());
    }

    const auto faults = std::count_if(findings.begin(), findings.end(), [](const Finding& finding) {
        return finding.verdict == Verdict::fault;
    });
    if (options.json) {
        say(findings_json(findings, faults == 0));
    } else {
        print_findings(findings);
        say(faults == 0 ? "Found no fault."
                        : fmt::format("Found {} fault{}.", faults, faults == 1 ? "" : "s"));
    }
    return faults == 0 ? 0 : exit_failure;
}

}  // namespace hawser::cli
