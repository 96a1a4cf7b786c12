#include "libhawser/address/host_port.hpp"

#include <arpa/inet.h>
#include <net/if.h>

#include <algorithm>

#include "common/base/host_and_port.hpp"
#include "common/base/text.hpp"
#include "common/base/whole_number.hpp"
#include "libhawser/errors/errors.hpp"

namespace hawser::detail {
namespace {

constexpr size_t longest_host = 255;

// A NUL-terminated copy, made without allocating.
struct HostBuffer {
    explicit HostBuffer(std::string_view host) { host.copy(text, longest_host); }
    char text[longest_host + 1] = {};
};

Error bad_address_text(std::string_view text, const char* why) noexcept {
    try {
        return format_error(std::errc::invalid_argument, {Step::parse_address},
                            "write it as name:port, 192.0.2.1:port or [2001:db8::1]:port", "\"%s\" %s",
                            base::printable(text.substr(0, 80)).c_str(), why);
    } catch (const std::bad_alloc&) {
        return {std::errc::invalid_argument, Step::parse_address};
    }
}

Address ipv4_address(std::string_view host) {
    sockaddr_in address{.sin_family = AF_INET};
    const bool valid = ::inet_pton(AF_INET, HostBuffer{host}.text, &address.sin_addr) == 1;
    return valid ? Address{reinterpret_cast<const sockaddr*>(&address)} : Address{};
}

Address ipv6_address(std::string_view host) {
    sockaddr_in6 address{.sin6_family = AF_INET6};
    const size_t percent = host.find('%');
    if (::inet_pton(AF_INET6, HostBuffer{host.substr(0, percent)}.text, &address.sin6_addr) != 1) {
        return {};
    }
    if (percent != std::string_view::npos) {
        const std::string_view zone = host.substr(percent + 1);
        const std::optional<uint32_t> index = base::whole_number<uint32_t>(zone);
        address.sin6_scope_id = index ? *index : ::if_nametoindex(HostBuffer{zone}.text);
        if (address.sin6_scope_id == 0) {
            return {};
        }
    }
    return Address{reinterpret_cast<const sockaddr*>(&address)};
}

bool is_name_character(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
           c == '.' || c == '_';
}

// Fills in `numeric`, or says what is wrong with the host.
const char* classify_host(HostPort& parsed, bool bracketed) {
    const std::string_view host = parsed.host;
    if (host.size() > longest_host) {
        return "has a host name longer than 255 characters";
    }
    if (bracketed || host.find(':') != std::string_view::npos) {
        parsed.numeric = ipv6_address(host);
        return parsed.numeric.empty() ? "has no valid IPv6 address, or names an unknown interface" : nullptr;
    }
    if (!parsed.port && base::whole_number<uint16_t>(host)) {
        return "is only a port: a colon goes before it, and to connect a host too";
    }
    // The resolver would read 10.1 as 10.0.0.1, and 010.0.0.1 as 8.0.0.1.
    if (!host.empty() && host.find_first_not_of("0123456789.") == std::string_view::npos) {
        parsed.numeric = ipv4_address(host);
        return parsed.numeric.empty() ? "has no valid IPv4 address" : nullptr;
    }
    return std::all_of(host.begin(), host.end(), is_name_character) ? nullptr
                                                                    : "has a character that no host name has";
}

}  // namespace

Result<HostPort> parse_host_port(std::string_view text) noexcept {
    if (text.empty() || text.find('\0') != std::string_view::npos) {
        return bad_address_text(text, "is not an address");
    }
    const base::HostAndPort parts = base::split_host_and_port(text);
    if (parts.fault != nullptr) {
        return bad_address_text(text, parts.fault);
    }
    HostPort parsed{.host = parts.host, .port = parts.port};
    if (!parts.bracketed && parsed.host == "*") {
        parsed.host = {};
    }
    if (const char* fault = classify_host(parsed, parts.bracketed)) {
        return bad_address_text(text, fault);
    }
    parsed.numeric = parsed.numeric.with_port(parsed.port.value_or(0));
    return parsed;
}

Result<HostPort> parse_target(std::string_view text) noexcept {
    const HostPort parsed = HAWSER_CHECK(parse_listen_address(text));
    if (parsed.host.empty() || parsed.port == 0) {
        return bad_address_text(text,
                                parsed.host.empty() ? "has no host" : "has port 0, where nothing listens");
    }
    return parsed;
}

Result<HostPort> parse_listen_address(std::string_view text) noexcept {
    const HostPort parsed = HAWSER_CHECK(parse_host_port(text));
    if (!parsed.port) {
        return bad_address_text(text, "has no port");
    }
    return parsed;
}

Result<Address> parse_numeric(std::string_view text) noexcept {
    const HostPort parsed = HAWSER_CHECK(parse_host_port(text));
    if (parsed.numeric.empty()) {
        return bad_address_text(text, "must be a numeric address");
    }
    return parsed.numeric;
}

}  // namespace hawser::detail
