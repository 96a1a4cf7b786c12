#include "diagnose/diagnose.hpp"

#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <cerrno>

#include "base/cancellation.hpp"
#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "diagnose/machine.hpp"
#include "diagnose/refusal.hpp"
#include "diagnose/words.hpp"

namespace hawser::diagnose {
namespace {

int errno_of(const Failure& failure) {
    return failure.event && failure.status < 0 && failure.status > -4096 ? -failure.status : failure.error;
}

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

std::optional<Diagnosis> explain_port(const Failure& failure) {
    const unsigned port = port_number(failure.local);
    if (errno_of(failure) == EADDRINUSE) {
        return port_in_use(port);
    }
    if (failure.error == EACCES && is_binding(failure) && port != 0 && port < IPPORT_RESERVED) {
        return Diagnosis{Cause::privileged_port, base::format("port %u is privileged", port),
                         "use a port from 1024 up, or `sudo setcap cap_net_bind_service=ep PROGRAM`"};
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
    if (error == EMFILE || error == ENFILE) {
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
    return explain_port(failure);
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
            return true;
        default:
            // On iWARP a loopback address resolves, and only a later step fails.
            return failure.event.has_value() || failure.step == Step::open || is_loopback(failure.peer);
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

std::optional<Diagnosis> explain_memory(const Failure& failure, const kernel::LockedMemory& memory) {
    const int error = errno_of(failure);
    const bool pins = failure.step == Step::register_memory || failure.step == Step::create_qp;
    if (!pins || !memory.limit || (error != ENOMEM && (error != EPERM || *memory.limit != 0))) {
        return std::nullopt;
    }
    constexpr uint64_t rounding = 2 * 65536;  // a part of the largest page at each end
    if (failure.memory_length != 0 && failure.memory_length < *memory.limit &&
        memory.pinned + failure.memory_length + rounding <= *memory.limit) {
        return std::nullopt;
    }
    Diagnosis diagnosis = locked_memory_fault(memory, failure.memory_length);
    if (failure.memory_length == 0) {
        diagnosis.what += ", or else memory itself has run out";
    }
    return diagnosis;
}

bool missed_a_connection_message(const Failure& failure) {
    return (failure.step == Step::connect || failure.step == Step::accept ||
            failure.step == Step::disconnect) &&
           (failure.event || failure.error == ETIMEDOUT);
}

std::optional<Diagnosis> explain_locally(const Failure& failure, const Machine& machine) {
    if (auto fault = explain_memory(failure, machine.memory)) {
        return fault;
    }
    if (errno_of(failure) == ENOMEM) {
        return std::nullopt;
    }
    if (auto fault = stack_fault(machine)) {
        return fault;
    }
    if (auto fault = fault_of_every_device(machine)) {
        return fault;
    }
    auto fault =
        way_fault(machine, failure.local, failure.step == Step::join_multicast ? nullptr : failure.peer);
    if (fault && fault->cause == Cause::port_stalled && !missed_a_connection_message(failure)) {
        return std::nullopt;  // such a port still binds, resolves and carries data
    }
    return fault;
}

Diagnosis explain_silence(const Failure& failure) {
    const std::string peer = peer_text(failure);
    if (is_resolving(failure.step)) {
        const std::string host = host_text(failure.peer);
        return {Cause::host_silent, (host.empty() ? "the host" : host) + " does not answer",
                base::format("check that the host is up and on this network, with `ping %s`",
                             host.empty() ? "HOST" : shell_word(host).c_str())};
    }
    if (failure.step == Step::connect) {
        return {
            Cause::peer_silent, peer + " does not answer the connection request",
            "its program may be stalled or its backlog full, its host may have no RDMA device, or a firewall "
            "may drop RoCE (UDP port 4791); run `hawser doctor` there"};
    }
    return {Cause::peer_silent, peer + " did not answer in time",
            "check that its program is running and that the link is up"};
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
Diagnosis explain_by_errno(const Failure& failure) {
    if (auto diagnosis = explain_path_query(failure)) {
        return *std::move(diagnosis);
    }
    const int error = errno_of(failure);
    if (error == ETIMEDOUT && failure.step == Step::accept && address_text(failure.peer).empty()) {
        return {Cause::unknown, "no connection request came in time", ""};
    }
    if (error == ETIMEDOUT || error == EHOSTUNREACH || (error == ENODATA && is_resolving(failure.step))) {
        return explain_silence(failure);
    }
    // The kernel's answer when either the holder of the port or this id has the wildcard address.
    if (error == EADDRNOTAVAIL && is_binding(failure) && port_number(failure.local) != 0) {
        return port_in_use(port_number(failure.local));
    }
    if (error == ECONNRESET || error == EPIPE || failure.event == RDMA_CM_EVENT_DISCONNECTED) {
        return {Cause::peer_gone, peer_text(failure) + " closed the connection, or its program ended", ""};
    }
    if (error == EACCES && !failure.event && failure.step != Step::register_memory &&
        failure.step != Step::transfer) {
        return {Cause::inherited_channel,
                "the kernel refuses a channel that was opened before a fork or a change of user",
                "open a new event channel and new ids after fork() and setuid()"};
    }
    if (error == EINVAL && !failure.event) {
        return {Cause::misuse, "an argument is invalid, or the id is not in a state for this step",
                failure.step == Step::accept ? "the client may have given up; otherwise check the parameters"
                                             : "check the arguments, and that the step before has finished"};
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
    return explain_by_errno(failure);
}

Diagnosis explain_without_survey(const Failure& failure) {
    auto diagnosis = explain_unaided(failure);
    return diagnosis ? *std::move(diagnosis) : explain_by_errno(failure);
}

Diagnosis explain(const Failure& failure) {
    const base::ScopeExit keep_errno{[saved = errno] { errno = saved; }};
    const base::CancelShield shield;
    const bool needs_survey = may_be_local(failure) && !explain_unaided(failure);
    return explain(failure, needs_survey ? survey(failure.local, failure.peer) : Machine{});
}

}  // namespace hawser::diagnose
