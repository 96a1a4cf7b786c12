// The faults on this host's side of the way to a peer: its addresses and routes.
#pragma once

#include <optional>
#include <string>

#include "common/diagnose/diagnose.hpp"
#include "common/diagnose/topology.hpp"

namespace hawser::diagnose {

// An IPv6 address that duplicate address detection has not passed.
std::optional<Diagnosis> tentative_address(const LocalAddress& local);

// In all of these, `local` and `peer` may be null.

// Why the kernel doesn't take `local` for an address of this host.
std::optional<Diagnosis> ownership_fault(const Machine& machine, const sockaddr* local);

// What makes the kernel refuse to bind `local` or to resolve `peer`.
std::optional<Diagnosis> way_fault(const Machine& machine, const sockaddr* local, const sockaddr* peer);

// What lets those succeed, but loses the packets.
std::optional<Diagnosis> loss_fault(const Machine& machine, const sockaddr* local, const sockaddr* peer);

// A setting that may lose packets, depending on how the network is wired.
std::optional<Diagnosis> arp_flux_risk(const Machine& machine, const sockaddr* local);

// The router on the way to the peer, or null.
const sockaddr* gateway_to_peer(const Machine& machine);

}  // namespace hawser::diagnose
