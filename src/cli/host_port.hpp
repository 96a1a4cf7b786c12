// The doctor's target, whose port is optional.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace hawser::cli {

struct HostPort {
    std::string host;
    uint16_t port = 0;  // if none was given
};

// Reads HOST, HOST:PORT, IPV6, [IPV6] and [IPV6]:PORT.
inline std::optional<HostPort> split_host_port(std::string_view text) {
    size_t host_end = text.find(':') == text.rfind(':') ? text.find(':') : std::string_view::npos;
    HostPort parts{std::string{text.substr(0, host_end)}};
    if (text.starts_with('[')) {
        const size_t bracket = text.find(']');
        if (bracket == std::string_view::npos) {
            return std::nullopt;
        }
        parts.host = text.substr(1, bracket - 1);
        host_end = bracket + 1;
    }
    if (host_end < text.size()) {
        const char* const last = text.data() + text.size();
        const auto [end, error] = std::from_chars(text.data() + host_end + 1, last, parts.port);
        if (text[host_end] != ':' || error != std::errc{} || end != last || parts.port == 0) {
            return std::nullopt;
        }
    }
    return parts.host.empty() ? std::nullopt : std::optional{parts};
}

}  // namespace hawser::cli
