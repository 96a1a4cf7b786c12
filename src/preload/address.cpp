#include "preload/address.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "common/diagnose/diagnose.hpp"

namespace hawser::preload {
namespace {

constexpr size_t mapped_prefix = 12;
constexpr socklen_t shortest_ipv6 = offsetof(sockaddr_in6, sin6_scope_id);  // Linux still takes it

}  // namespace

std::optional<SocketAddress> SocketAddress::parse(const sockaddr* address, socklen_t length) {
    if (address == nullptr || length < sizeof(sockaddr_in) || length > sizeof(sockaddr_storage)) {
        return std::nullopt;
    }
    SocketAddress given;
    std::memcpy(&given.storage_, address, std::min<size_t>(length, sizeof given.storage_));
    if (given.family() == AF_INET) {
        return given;
    }
    if (given.family() != AF_INET6 || length < shortest_ipv6) {
        return std::nullopt;
    }
    if (!IN6_IS_ADDR_V4MAPPED(&given.storage_.v6.sin6_addr)) {
        return given;
    }
    SocketAddress unmapped = SocketAddress{}.with_port(given.port());
    unmapped.storage_.v4.sin_family = AF_INET;
    std::memcpy(&unmapped.storage_.v4.sin_addr, &given.storage_.v6.sin6_addr.s6_addr[mapped_prefix],
                sizeof(in_addr));
    return unmapped;
}

SocketAddress SocketAddress::ask(Query* query, int fd) {
    sockaddr_storage answer{};
    socklen_t length = sizeof answer;
    auto* address = reinterpret_cast<sockaddr*>(&answer);
    return query(fd, address, &length) == 0 ? parse(address, length).value_or(SocketAddress{}) : SocketAddress{};
}

socklen_t SocketAddress::length() const {
    return family() == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

SocketAddress SocketAddress::with_port(uint16_t port) const {
    SocketAddress changed = *this;
    changed.storage_.v4.sin_port = htons(port);
    return changed;
}

bool SocketAddress::is_wildcard() const {
    return family() == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&storage_.v6.sin6_addr)
                                : storage_.v4.sin_addr.s_addr == INADDR_ANY;
}

bool SocketAddress::is_loopback() const {
    return family() == AF_INET6 ? IN6_IS_ADDR_LOOPBACK(&storage_.v6.sin6_addr)
                                : ntohl(storage_.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool SocketAddress::same_host(const SocketAddress& other) const {
    if (family() != other.family()) {
        return false;
    }
    return family() == AF_INET6 ? IN6_ARE_ADDR_EQUAL(&storage_.v6.sin6_addr, &other.storage_.v6.sin6_addr)
                                : storage_.v4.sin_addr.s_addr == other.storage_.v4.sin_addr.s_addr;
}

std::string SocketAddress::text() const {
    return diagnose::address_text(get());
}

SocketAddress SocketAddress::in_family(int socket_family) const {
    if (socket_family != AF_INET6 || family() != AF_INET) {
        return *this;
    }
    SocketAddress mapped = SocketAddress{}.with_port(port());
    mapped.storage_.v6.sin6_family = AF_INET6;
    uint8_t* bytes = mapped.storage_.v6.sin6_addr.s6_addr;
    bytes[mapped_prefix - 2] = bytes[mapped_prefix - 1] = 0xff;
    std::memcpy(bytes + mapped_prefix, &storage_.v4.sin_addr, sizeof(in_addr));
    return mapped;
}

void SocketAddress::copy_to(sockaddr* buffer, socklen_t* size) const {
    if (buffer != nullptr) {
        std::memcpy(buffer, get(), std::min(*size, length()));
    }
    *size = length();
}

}  // namespace hawser::preload
