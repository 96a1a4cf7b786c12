// Trials of the way to a peer.
#pragma once

#include <optional>
#include <string>

#include <hawser/address.hpp>

#include "cli/commands.hpp"
#include "cli/findings.hpp"
#include "common/diagnose/topology.hpp"

namespace hawser::cli {

// The doctor's.
class Probe {
public:
    // Throws UsageError for a malformed address.
    explicit Probe(const EndOptions& options);

    // Tries each address of the host until one works. With no port it stops short of connecting.
    [[nodiscard]] Findings run() const;

private:
    std::string host_;
    uint16_t port_ = 0;
    Address source_;
    Seconds timeout_;
};

// Soft-RoCE can stop sending while it reports all as well. This sends a request from `local` to a closed port
// of the same address, which a working port rejects at once. Nothing for other devices.
std::optional<diagnose::Diagnosis> self_test(const diagnose::Machine& machine, const Address& local);

// What a client should connect to in place of `end.address`. It throws where a connect would stall Soft-RoCE.
// Where the kernel can't be trusted with another kind of server, this is an address that answers as an iWARP
// listener; it throws if there is none.
std::string safe_address(const EndOptions& end);

}  // namespace hawser::cli
