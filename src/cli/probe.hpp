// The doctor's trial of the way to a peer. It uses the C API, so it meets what C programs meet.
#pragma once

#include <optional>
#include <string>

#include <hawser/address.hpp>

#include "cli/commands.hpp"
#include "cli/findings.hpp"

namespace hawser::cli {

class Probe {
public:
    // Throws UsageError for a malformed address.
    explicit Probe(const EndOptions& options);

    // Tries each address of the host until one works. With no port it stops short of connecting.
    [[nodiscard]] Finding run() const;

private:
    std::string host_;
    uint16_t port_ = 0;
    Address source_;
    Seconds timeout_;
};

}  // namespace hawser::cli
