// Cuts "host:port" text in two. What the host means is left to the caller.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "common/base/whole_number.hpp"

namespace hawser::base {

struct HostAndPort {
    std::string_view host;  // without brackets
    std::optional<uint16_t> port;
    bool bracketed = false;
    const char* fault = nullptr;  // what is wrong with the text, as the end of a sentence about it
};

// Reads HOST, HOST:PORT, IPV6, [IPV6] and [IPV6]:PORT.
inline HostAndPort split_host_and_port(std::string_view text) {
    HostAndPort parts{.host = text, .bracketed = text.starts_with('[')};
    std::string_view rest;
    if (parts.bracketed) {
        const size_t close = text.find(']');
        if (close == std::string_view::npos) {
            return {.fault = "lacks its closing bracket"};
        }
        parts.host = text.substr(1, close - 1);
        rest = text.substr(close + 1);
    } else if (text.find(':') == text.rfind(':')) {
        parts.host = text.substr(0, text.find(':'));
        rest = text.substr(parts.host.size());
    }
    if (!rest.empty()) {
        parts.port = rest.front() == ':' ? whole_number<uint16_t>(rest.substr(1)) : std::nullopt;
        parts.fault = parts.port ? nullptr : "has no port from 0 to 65535";
    }
    return parts;
}

}  // namespace hawser::base
