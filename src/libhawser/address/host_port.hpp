// Reading "host:port" text.
#pragma once

#include <optional>
#include <string_view>

#include <hawser/result.hpp>

namespace hawser::detail {

struct HostPort {
    std::string_view host;  // without brackets; empty for ":port" and "*:port"
    std::optional<uint16_t> port;
    Address numeric;  // with the port; empty if the host is a name or is empty
};

// Takes "name:1", "192.0.2.1:1", "[2001:db8::1%eth0]:1", ":1", and a host alone. Looks up no names.
Result<HostPort> parse_host_port(std::string_view text) noexcept;

// The same, insisting on a port; on a host and a port other than 0; and on a numeric host.
Result<HostPort> parse_listen_address(std::string_view text) noexcept;
Result<HostPort> parse_target(std::string_view text) noexcept;
Result<Address> parse_numeric(std::string_view text) noexcept;

}  // namespace hawser::detail
