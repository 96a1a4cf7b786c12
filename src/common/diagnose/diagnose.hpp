// From a failure to its cause and its fix. A diagnosis states as fact only what was checked. Otherwise it
// lists the candidates and how to tell them apart, and it rules this host out before it blames the peer.
#pragma once

#include <sys/socket.h>

#include <cstddef>
#include <optional>
#include <string>

namespace hawser::diagnose {

enum class Step {
    other,
    open,     // an event channel, an id, the device list or a device
    look_up,  // a host name
    bind,
    listen,
    resolve_address,
    resolve_route,
    create_qp,  // or a CQ or an SRQ
    register_memory,
    connect,
    accept,
    reject,
    join_multicast,
    transfer,
    disconnect,
};

// Listed from this machine outwards.
enum class Cause {
    unknown,
    // This machine.
    no_sysfs,
    modules_not_loaded,
    no_device,
    other_namespace,
    device_file_missing,
    device_file_forbidden,
    no_provider,
    port_down,
    port_stalled,
    no_address,
    mtu,
    locked_memory,
    cgroup_limit,
    out_of_descriptors,
    device_removed,
    // The addresses.
    unknown_host,
    loopback,
    address_not_local,
    address_tentative,
    address_duplicate,
    missing_scope,
    address_family,
    no_device_on_interface,
    no_gid,
    stacked_interface,
    no_route,
    reverse_path,
    arp_flux,
    roce_version,
    port_in_use,
    out_of_ports,
    privileged_port,
    // The peer.
    host_silent,  // it does not answer address resolution
    peer_silent,  // it does not answer a connection message
    nobody_listening,
    rejected_by_program,
    rejected,  // for any other reason, which the text names
    not_iwarp,
    peer_gone,
    // The program.
    private_data_too_long,
    inherited_channel,
    not_supported,
    misuse,
    cancelled,
};

// Fill in what is known. A deadline that passed is `error` ETIMEDOUT; a stop request is ECANCELED.
struct Failure {
    Step step = Step::other;
    int error = 0;             // the errno of a failed call, or
    std::optional<int> event;  // the rdma_cm_event_type of an error event,
    int status = 0;            // and its status. For Step::look_up, the EAI_ code
    const sockaddr* local = nullptr;
    const sockaddr* peer = nullptr;
    size_t private_data_length = 0;
    size_t private_data_limit = 0;  // 0 if not known
    size_t memory_length = 0;       // for Step::register_memory
    bool peer_sent_data = false;    // a reject had private data that is not all zeros
};

// The errno, whether a call or an event gave it.
constexpr int errno_of(const Failure& failure) {
    return failure.event && failure.status < 0 && failure.status > -4096 ? -failure.status : failure.error;
}

// Each text is one line of printable ASCII, with no capital and no full stop.
struct Diagnosis {
    Cause cause = Cause::unknown;
    std::string what;  // "nobody is listening on 192.0.2.1:7471 (reject reason 8, invalid service ID)"
    std::string fix;   // commands are in `backquotes`; empty if there is no advice
};

// Reads sysfs and asks the kernel for a route when the failure alone doesn't tell, which takes
// some milliseconds. It changes nothing, keeps errno, and is no cancellation point.
Diagnosis explain(const Failure& failure);

// Whether the cause lies in this host or its addresses.
constexpr bool is_local(Cause cause) {
    return cause != Cause::unknown && cause < Cause::host_silent;
}

const char* cause_name(Cause cause);  // "nobody_listening"

// The name of an InfiniBand CM reject reason: "invalid service ID".
const char* reject_reason_name(int reason);

// "192.0.2.1:7471" or "[2001:db8::1]:7471", without a port of 0. Empty for null and AF_UNSPEC.
std::string address_text(const sockaddr* address);

}  // namespace hawser::diagnose
