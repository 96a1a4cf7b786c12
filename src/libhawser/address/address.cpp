#include <hawser/address.hpp>

#include <arpa/inet.h>
#include <net/if.h>

#include <cstring>

#include "libhawser/address/host_port.hpp"

namespace hawser {
namespace {

sockaddr_in as_ipv4(const sockaddr_in6& storage) {
    sockaddr_in address;
    std::memcpy(&address, &storage, sizeof address);
    return address;
}

}  // namespace

// Only the fields that matter are copied, so that equal addresses have equal bytes.
Address::Address(const sockaddr* address) noexcept {
    if (address != nullptr && address->sa_family == AF_INET) {
        std::memcpy(&storage_, address, offsetof(sockaddr_in, sin_zero));
    } else if (address != nullptr && address->sa_family == AF_INET6) {
        std::memcpy(&storage_, address, sizeof storage_);
        storage_.sin6_flowinfo = 0;
        if (!IN6_IS_ADDR_LINKLOCAL(&storage_.sin6_addr) && !IN6_IS_ADDR_MC_LINKLOCAL(&storage_.sin6_addr)) {
            storage_.sin6_scope_id = 0;
        }
    }
}

std::optional<Address> Address::parse(std::string_view text) noexcept {
    const Result<detail::HostPort> parsed = detail::parse_host_port(text);
    if (!parsed || parsed->numeric.empty()) {
        return std::nullopt;
    }
    return parsed->numeric;
}

bool Address::is_wildcard() const noexcept {
    if (family() == AF_INET) {
        return as_ipv4(storage_).sin_addr.s_addr == INADDR_ANY;
    }
    return family() == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&storage_.sin6_addr);
}

static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

std::uint16_t Address::port() const noexcept {
    return ntohs(storage_.sin6_port);
}

Address Address::with_port(std::uint16_t port) const noexcept {
    Address changed = *this;
    changed.storage_.sin6_port = empty() ? 0 : htons(port);
    return changed;
}

std::string Address::host() const {
    char text[INET6_ADDRSTRLEN] = "";
    if (family() == AF_INET) {
        const sockaddr_in address = as_ipv4(storage_);
        ::inet_ntop(AF_INET, &address.sin_addr, text, sizeof text);
    } else if (family() == AF_INET6) {
        ::inet_ntop(AF_INET6, &storage_.sin6_addr, text, sizeof text);
    }
    std::string result = text;
    if (const unsigned scope = storage_.sin6_scope_id; scope != 0) {
        char name[IF_NAMESIZE];
        result += '%';
        result += ::if_indextoname(scope, name) != nullptr ? name : std::to_string(scope);
    }
    return result;
}

std::string Address::to_string() const {
    if (empty()) {
        return {};
    }
    std::string text = family() == AF_INET6 ? "[" : "";
    return text.append(host()).append(family() == AF_INET6 ? "]:" : ":").append(std::to_string(port()));
}

bool Address::operator==(const Address& other) const noexcept {
    return std::memcmp(&storage_, &other.storage_, sizeof storage_) == 0;  // NOLINT: it has no padding
}

}  // namespace hawser
