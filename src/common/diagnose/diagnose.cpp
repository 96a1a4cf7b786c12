#include "common/diagnose/diagnose.hpp"

#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <cerrno>

#include "common/base/scope_exit.hpp"
#include "common/base/text.hpp"
#include "common/base/threads/cancellation.hpp"
#include "common/diagnose/limits.hpp"
#include "common/diagnose/machine.hpp"
#include "common/diagnose/refusal.hpp"
#include "common/diagnose/way.hpp"
#include "common/diagnose/words.hpp"

namespace hawser::diagnose {
namespace {

bool is_resolving(Step step) {
    return step == Step::resolve_address || step == Step::resolve_route;
}

bool is_binding(const Failure& failure) {
    return !failure.event && (failure.step == Step::bind || failure.step == Step::listen ||
                              failure.step == Step::resolve_address);
}

Diagnosis port_in_use(unsigned port) {
    return {Cause::port_in_use,
            (port != 0 ? base::format("port %u", port) : "the port") + " is already in use",
            "choose another, or stop its owner, which `rdma resource show cm_id` names (on iWARP, also `ss "
            "-tlnp`)"};
}

// The kernel gives EADDRNOTAVAIL for an address that it doesn't own, when it has no free port, and for a
// port in use if either its holder or this id has the wildcard address.
Diagnosis explain_unavailable(const Failure& failure, const Machine& machine) {
    if (auto fault = ownership_fault(machine, failure.local)) {
        return *std::move(fault);
    }
    const unsigned port = port_number(failure.local);
    if (is_specific(failure.local) && !is_loopback(failure.local) && machine.interfaces.empty()) {
        return {Cause::unknown, "the address is not a usable one of this machine, or the port is taken",
                "look for it in `ip address show`, and for the port in `rdma resource show cm_id`"};
    }
    if (port == 0) {
        return {
            Cause::out_of_ports, "every local port is taken",
            "count them with `rdma resource show cm_id`, or widen the sysctl net.ipv4.ip_local_port_range"};
    }
    return port_in_use(port);
}

std::optional<Diagnosis> explain_binding(const Failure& failure, const Machine& machine) {
    const unsigned port = port_number(failure.local);
    if (failure.error == EACCES && port != 0 && port < IPPORT_RESERVED &&
        !machine.may_bind_privileged_ports) {
        return Diagnosis{
            Cause::privileged_port, base::format("port %u is privileged", port),
            "use a port from 1024 up, or `sudo setcap cap_net_bind_service=ep PROGRAM`; rdma_cm ignores "
            "ip_unprivileged_port_start, and the root of a user namespace"};
    }
    return failure.error == EADDRNOTAVAIL ? std::optional{explain_unavailable(failure, machine)}
                                          : std::nullopt;
}

int family_of(const sockaddr* address) {
    return address != nullptr ? address->sa_family : AF_UNSPEC;
}

bool is_mapped_ipv4(const sockaddr* address) {
    return family_of(address) == AF_INET6 &&
           IN6_IS_ADDR_V4MAPPED(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
}

// The addresses that rdma_cm refuses on any machine.
std::optional<Diagnosis> explain_address_form(const Failure& failure) {
    const int error = errno_of(failure);
    const bool invalid = is_binding(failure) && (error == EINVAL || error == EAFNOSUPPORT);
    const bool unresolved = failure.event == RDMA_CM_EVENT_ADDR_ERROR;
    for (const sockaddr* address : {failure.local, failure.peer}) {
        const int family = family_of(address);
        const std::string host = host_text(address);
        if (invalid && family != AF_UNSPEC && family != AF_INET && family != AF_INET6 && family != AF_IB) {
            return Diagnosis{Cause::address_family, "rdma_cm can't use " + host,
                             "give AF_INET, AF_INET6 or AF_IB"};
        }
        if (is_mapped_ipv4(address) && (unresolved || (is_binding(failure) && error == EADDRNOTAVAIL))) {
            return Diagnosis{Cause::address_family,
                             host + " is an IPv4 address in IPv6 form, which rdma_cm can't use",
                             "give it as AF_INET"};
        }
        // A local address gives the peer's its interface.
        const bool needs_scope =
            address == failure.local ? invalid : unresolved && !is_specific(failure.local);
        if (needs_scope && is_link_local(address) && kernel::scope_of(address) == 0) {
            return Diagnosis{Cause::missing_scope, host + " is link-local, and names no interface",
                             "write it as " + host + "%INTERFACE, or set sin6_scope_id"};
        }
    }
    const int local_family = family_of(failure.local);
    const int peer_family = family_of(failure.peer);
    if (invalid && local_family != AF_UNSPEC && peer_family != AF_UNSPEC && local_family != peer_family) {
        return Diagnosis{
            Cause::address_family,
            host_text(failure.local) + " and " + host_text(failure.peer) + " are of different families",
            "use IPv4 at both ends, or IPv6 at both"};
    }
    return std::nullopt;
}

std::optional<Diagnosis> explain_unsupported(const Failure& failure) {
    constexpr int kernel_not_supported = 524;  // ENOTSUPP, which libc has no name for
    const int error = errno_of(failure);
    if (failure.step == Step::join_multicast && error == kernel_not_supported) {
        return Diagnosis{Cause::not_supported, "the kernel can't join this group on RoCE v2",
                         "use an IPv4 group"};
    }
    if (failure.step == Step::join_multicast && error == ENOSYS) {
        return Diagnosis{Cause::not_supported, "the device has no multicast", "use InfiniBand or RoCE"};
    }
    if (error == EOPNOTSUPP || error == EPROTONOSUPPORT || (error == ENOSYS && failure.step != Step::open)) {
        return Diagnosis{Cause::not_supported,
                         "the device or the kernel lacks something that the call asks for",
                         "compare the port space, QP type and options with `ibv_devinfo -v`; iWARP has only "
                         "reliable connections"};
    }
    return std::nullopt;
}

// The causes that the failure shows by itself.
std::optional<Diagnosis> explain_unaided(const Failure& failure) {
    const int error = errno_of(failure);
    if (failure.private_data_limit != 0 && failure.private_data_length > failure.private_data_limit) {
        return Diagnosis{Cause::private_data_too_long,
                         base::format("private data is too long: %zu bytes, and the limit is %zu",
                                      failure.private_data_length, failure.private_data_limit),
                         "send the rest as a message once connected"};
    }
    if (error == ECANCELED) {
        return Diagnosis{Cause::cancelled, "it was cancelled", ""};
    }
    if (error == EINTR) {
        return Diagnosis{Cause::cancelled, "a signal interrupted it", ""};
    }
    if (error == ENFILE) {
        return Diagnosis{Cause::out_of_descriptors, "the system has no open files left",
                         "raise the sysctl fs.file-max"};
    }
    if (error == EMFILE) {
        return Diagnosis{Cause::out_of_descriptors, "there are no file descriptors left",
                         "raise the limit with `ulimit -n`, or `LimitNOFILE=` in a systemd unit"};
    }
    // A request that is not yet accepted gets no event; the kernel only refuses its id from then on.
    const bool id_closed =
        failure.error == ENXIO && failure.step != Step::open && failure.step != Step::look_up;
    if (failure.event == RDMA_CM_EVENT_DEVICE_REMOVAL || id_closed) {
        return Diagnosis{Cause::device_removed, "the RDMA device was removed",
                         "destroy everything made on it, since the removal waits for that"};
    }
    if (failure.step == Step::look_up && (failure.status != 0 || error == ETIMEDOUT)) {
        return look_up_fault("", failure.status);
    }
    if (auto refusal = explain_refusal(failure)) {
        return refusal;
    }
    if (error == EADDRINUSE) {
        return port_in_use(port_number(failure.local));
    }
    auto diagnosis = explain_address_form(failure);
    return diagnosis ? diagnosis : explain_unsupported(failure);
}

// Whether a fault of this machine could give the failure. Others are not blamed on one.
bool may_be_local(const Failure& failure) {
    switch (errno_of(failure)) {
        case ENODEV:
        case ENOENT:
        case ENXIO:
        case ENOSYS:
        case EACCES:
        case EPERM:
        case ENOMEM:
        case ETIMEDOUT:
        case EADDRNOTAVAIL:
        case ENETUNREACH:
        case EHOSTUNREACH:
        case ENETDOWN:
        case ENODATA:
        case EAGAIN:
            return true;
        default:
            // On iWARP a loopback address resolves, and only a later step fails.
            return failure.event.has_value() || failure.step == Step::open ||
                   failure.step == Step::resolve_route || is_loopback(failure.peer);
    }
}

std::optional<Diagnosis> fault_of_every_device(const Machine& machine) {
    std::optional<Diagnosis> first;
    for (const kernel::DeviceRecord& device : machine.rdma.devices) {
        auto fault = device_fault(machine, device);
        if (!fault) {
            return std::nullopt;
        }
        first = first ? first : fault;
    }
    return first;
}

bool missed_a_connection_message(const Failure& failure) {
    return (failure.step == Step::connect || failure.step == Step::accept ||
            failure.step == Step::disconnect) &&
           (failure.event || failure.error == ETIMEDOUT);
}

// A fault that is there need not be the one that made the call fail.
bool could_give(Cause cause, const Failure& failure) {
    if (failure.error == EACCES || failure.error == EPERM) {
        return cause == Cause::device_file_forbidden || cause == Cause::no_route;
    }
    return failure.error != EINVAL || cause == Cause::mtu || cause == Cause::loopback;
}

std::optional<Diagnosis> explain_by_loss(const Failure& failure, const Machine& machine) {
    auto fault = loss_fault(machine, failure.local, failure.peer);
    if (!fault || missed_a_connection_message(failure)) {
        return fault;
    }
    // A port that loses connection messages may still bind, resolve and carry data.
    const bool sends = is_resolving(failure.step) || failure.step == Step::transfer;
    return sends && fault->cause == Cause::no_route ? fault : std::nullopt;
}

std::optional<Diagnosis> explain_locally(const Failure& failure, const Machine& machine) {
    if (auto fault = is_binding(failure) ? explain_binding(failure, machine) : std::nullopt) {
        return fault;
    }
    if (auto fault = explain_by_limits(failure, machine); fault || errno_of(failure) == ENOMEM) {
        return fault;
    }
    if (auto fault = stack_fault(machine)) {
        return fault;
    }
    if (auto fault = fault_of_every_device(machine)) {
        return fault;
    }
    auto fault =
        way_fault(machine, failure.local, failure.step == Step::join_multicast ? nullptr : failure.peer);
    return fault && could_give(fault->cause, failure) ? fault : explain_by_loss(failure, machine);
}

Diagnosis explain_silent_host(const Failure& failure, const Machine& machine) {
    const std::string host = host_text(failure.peer);
    const std::string router = host_text(gateway_to_peer(machine));
    const std::string asked = router.empty() ? host : router;
    return {Cause::host_silent,
            (router.empty() ? "" : "the router ") + (asked.empty() ? "the host" : asked) +
                " does not answer" + (router.empty() ? "" : ", on the way to " + host),
            base::format(
                "it may be down, or on another network or VLAN than this end; try `ping %s`, and if that "
                "works, allow more time",
                asked.empty() ? "HOST" : shell_word(asked).c_str())};
}

Diagnosis explain_silence(const Failure& failure, const Machine& machine) {
    if (is_resolving(failure.step)) {
        return explain_silent_host(failure, machine);
    }
    const std::string peer = peer_text(failure);
    if (failure.step != Step::connect) {
        return {Cause::peer_silent, peer + " did not answer in time",
                "its program may be stalled, or packets may be lost either way; `hawser doctor` at both ends "
                "tries "
                "the way"};
    }
    Diagnosis found{
        Cause::peer_silent, peer + " does not answer the connection request",
        "if a closed port there is silent too, its host has no working RDMA device or another RoCE version, "
        "or a firewall at either end drops the packets (UDP port 4791 for RoCE); if not, its program is "
        "stalled or its backlog full; run `hawser doctor` at both ends"};
    if (const auto risk = arp_flux_risk(machine, failure.local)) {
        found.fix += "; here, " + risk->what + ": " + risk->fix;
    }
    return found;
}

const char* misuse_advice(Step step) {
    switch (step) {
        case Step::accept:
            return "the client may have given up; otherwise check the parameters";
        case Step::bind:
            return "an id binds only once, and RDMA_PS_IPOIB only to an InfiniBand address";
        case Step::create_qp:
            return "the id needs a device and no such queue yet, and the sizes must be within `ibv_devinfo "
                   "-v`";
        case Step::connect:
            return "the route must be resolved, and the read depths within `ibv_devinfo -v`";
        case Step::join_multicast:
            return "the id must be a datagram one, bound or resolved to a device, and the group a multicast "
                   "address";
        default:
            return "check the arguments, and that the step before has finished";
    }
}

// Only InfiniBand asks anyone for a route, and it asks the subnet manager, not the peer.
std::optional<Diagnosis> explain_path_query(const Failure& failure) {
    if (failure.event != RDMA_CM_EVENT_ROUTE_ERROR) {
        return std::nullopt;
    }
    if (failure.status == -ETIMEDOUT) {
        return Diagnosis{Cause::no_route, "the subnet manager does not answer the query for a path",
                         "check it with `sminfo`, or allow more time on a busy fabric"};
    }
    if (failure.status == -EINVAL) {
        return Diagnosis{Cause::no_route, "the subnet manager has no path to " + peer_text(failure),
                         "check that both ports are active, and in one partition with a full member"};
    }
    return std::nullopt;
}

// When the machine shows nothing wrong.
Diagnosis explain_by_errno(const Failure& failure, const Machine& machine) {
    if (auto diagnosis = explain_path_query(failure)) {
        return *std::move(diagnosis);
    }
    const int error = errno_of(failure);
    if (error == ETIMEDOUT && failure.step == Step::accept && address_text(failure.peer).empty()) {
        return {Cause::unknown, "no connection request came in time", ""};
    }
    if (error == ETIMEDOUT || error == EHOSTUNREACH || (error == ENODATA && is_resolving(failure.step))) {
        return explain_silence(failure, machine);
    }
    if (error == ENODEV && (is_binding(failure) || is_resolving(failure.step))) {
        return {Cause::unknown, "the kernel found no RDMA port for the address",
                "a device or an address may have just come or gone, or the GID may be of another network "
                "namespace or "
                "RoCE version; try again, and see `ibv_devinfo -v`"};
    }
    // iWARP gives this for an answer that it can't parse.
    if (failure.event == RDMA_CM_EVENT_CONNECT_ERROR && error == EINVAL && failure.step == Step::connect) {
        return {Cause::unknown,
                "the answer of " + peer_text(failure) + " was unusable, or this end's QP had stopped",
                "on iWARP, check that an RDMA program has that port, and not a TCP server"};
    }
    if (error == ECONNRESET || error == EPIPE || failure.event == RDMA_CM_EVENT_DISCONNECTED) {
        return {Cause::peer_gone, peer_text(failure) + " closed the connection, or its program ended", ""};
    }
    if (error == EACCES && !failure.event && failure.step != Step::register_memory &&
        failure.step != Step::transfer) {
        return {
            Cause::inherited_channel,
            "the channel was opened before a fork or a change of user, or a security module forbids the call",
            "open a new event channel and new ids after fork() and setuid(); `sudo dmesg` tells which it "
            "was"};
    }
    if (error == EINVAL && !failure.event) {
        return {Cause::misuse, "an argument is invalid, or the id is not in a state for this step",
                misuse_advice(failure.step)};
    }
    return {Cause::unknown,
            error != 0 ? base::printable(base::errno_text(error)) : base::format("status %d", failure.status),
            ""};
}

}  // namespace

Diagnosis look_up_fault(std::string_view name, int status) {
    const std::string why = status != 0 ? ::gai_strerror(status) : "the name service did not answer in time";
    const std::string quoted = name.empty() ? "" : "\"" + base::printable(name) + "\" ";
    return {Cause::unknown_host, "the name " + quoted + "can't be looked up: " + base::printable(why),
            "check its spelling, and `getent ahosts " + (name.empty() ? "NAME" : shell_word(name)) + "`"};
}

Diagnosis explain(const Failure& failure, const Machine& machine) {
    if (auto diagnosis = explain_unaided(failure)) {
        return *std::move(diagnosis);
    }
    if (auto diagnosis = may_be_local(failure) ? explain_locally(failure, machine) : std::nullopt) {
        return *std::move(diagnosis);
    }
    return explain_by_errno(failure, machine);
}

Diagnosis explain(const Failure& failure) {
    const base::ScopeExit keep_errno{[saved = errno] { errno = saved; }};
    const base::CancelShield shield;
    const bool needs_survey = may_be_local(failure) && !explain_unaided(failure);
    return explain(failure, needs_survey ? survey(failure.local, failure.peer) : Machine{});
}

}  // namespace hawser::diagnose
