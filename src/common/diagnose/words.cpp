#include "common/diagnose/words.hpp"

#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <net/if.h>

#include <iterator>

#include "common/base/byte_order.hpp"
#include "common/base/text.hpp"
#include "common/diagnose/diagnose.hpp"
#include "common/kernel/network.hpp"

namespace hawser::diagnose {
namespace {

constexpr const char* cause_names[] = {
    "unknown",
    "no_sysfs",
    "modules_not_loaded",
    "no_device",
    "other_namespace",
    "device_file_missing",
    "device_file_forbidden",
    "no_provider",
    "port_down",
    "port_stalled",
    "no_address",
    "mtu",
    "locked_memory",
    "cgroup_limit",
    "out_of_descriptors",
    "device_removed",
    "unknown_host",
    "loopback",
    "address_not_local",
    "address_tentative",
    "address_duplicate",
    "missing_scope",
    "address_family",
    "no_device_on_interface",
    "no_gid",
    "stacked_interface",
    "no_route",
    "reverse_path",
    "arp_flux",
    "roce_version",
    "port_in_use",
    "out_of_ports",
    "privileged_port",
    "host_silent",
    "peer_silent",
    "nobody_listening",
    "rejected_by_program",
    "rejected",
    "not_iwarp",
    "peer_gone",
    "private_data_too_long",
    "inherited_channel",
    "not_supported",
    "misuse",
    "cancelled",
};
static_assert(std::size(cause_names) == static_cast<size_t>(Cause::cancelled) + 1);

std::string scope_suffix(const sockaddr* address) {
    const uint32_t scope = kernel::scope_of(address);
    if (scope == 0) {
        return "";
    }
    char name[IF_NAMESIZE];
    return "%" + (::if_indextoname(scope, name) != nullptr ? base::printable(name) : std::to_string(scope));
}

}  // namespace

const char* cause_name(Cause cause) {
    return cause_names[static_cast<size_t>(cause)];
}

std::string host_text(const sockaddr* address) {
    if (address == nullptr || address->sa_family == AF_UNSPEC) {
        return "";
    }
    char text[INET6_ADDRSTRLEN];
    if (address->sa_family == AF_IB) {
        return ::inet_ntop(AF_INET6, &reinterpret_cast<const sockaddr_ib*>(address)->sib_addr, text,
                           sizeof text);
    }
    const auto ip = kernel::ip_bytes(address);
    if (ip.empty()) {
        return base::format("an address of family %d", address->sa_family);
    }
    return ::inet_ntop(address->sa_family, ip.data(), text, sizeof text) + scope_suffix(address);
}

uint16_t port_number(const sockaddr* address) {
    switch (address != nullptr ? address->sa_family : AF_UNSPEC) {
        case AF_INET:
            return ntohs(reinterpret_cast<const sockaddr_in*>(address)->sin_port);
        case AF_INET6:
            return ntohs(reinterpret_cast<const sockaddr_in6*>(address)->sin6_port);
        case AF_IB:
            return static_cast<uint16_t>(
                base::load_big_endian<uint64_t>(&reinterpret_cast<const sockaddr_ib*>(address)->sib_sid));
        default:
            return 0;
    }
}

std::string address_text(const sockaddr* address) {
    std::string host = host_text(address);
    const unsigned port = port_number(address);
    if (port == 0) {
        return host;
    }
    return base::format(address->sa_family == AF_INET ? "%s:%u" : "[%s]:%u", host.c_str(), port);
}

std::string size_text(uint64_t bytes) {
    constexpr const char* units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    auto size = static_cast<double>(bytes);
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < std::size(units); ++unit) {
        size /= 1024;
    }
    // Not %f, whose decimal sign follows the program's locale.
    const auto tenths = static_cast<uint64_t>(size * 10);
    const std::string fraction = tenths % 10 != 0 ? "." + std::to_string(tenths % 10) : "";
    return std::to_string(tenths / 10) + fraction + " " + units[unit];
}

std::string shell_word(std::string_view name) {
    constexpr std::string_view plain =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/%@";
    if (!name.empty() && name.find_first_not_of(plain) == std::string_view::npos) {
        return std::string{name};
    }
    std::string quoted = "'";
    for (const char letter : base::printable(name)) {
        if (letter == '\'') {
            quoted += "'\\''";
        } else {
            quoted += letter;
        }
    }
    return quoted + "'";
}

}  // namespace hawser::diagnose
