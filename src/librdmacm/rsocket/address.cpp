#include "librdmacm/rsocket/address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "common/base/text.hpp"
#include "librdmacm/cm/address_families.hpp"

namespace hawser::rsocket {
namespace {

template <class Family>
SocketAddress address_from(const Family& address) {
    return SocketAddress{reinterpret_cast<const sockaddr*>(&address)};
}

}  // namespace

template <class Family>
Family SocketAddress::as() const {
    return cm::copy_address<Family>(get());
}

SocketAddress::SocketAddress(const sockaddr* trusted) : storage_(cm::copy_address<sockaddr_storage>(trusted)) {}

SocketAddress SocketAddress::wildcard(int family) {
    if (family == AF_IB) {
        return address_from(cm::native_address(&in6addr_any, 0xffff, RDMA_PS_TCP, 0));
    }
    return address_from(sockaddr_storage{.ss_family = static_cast<sa_family_t>(family)});
}

base::Result<SocketAddress> SocketAddress::from_caller(const sockaddr* address, socklen_t length, int family) {
    if (length < sizeof(sa_family_t) || length > sizeof(sockaddr_storage)) {
        return base::Errno{EINVAL};
    }
    if (address == nullptr) {
        return base::Errno{EFAULT};
    }
    sockaddr_storage copy{};
    std::memcpy(&copy, address, length);
    if (copy.ss_family != family) {
        return base::Errno{EAFNOSUPPORT};
    }
    const SocketAddress checked = address_from(copy);
    if (length < (family == AF_INET6 ? offsetof(sockaddr_in6, sin6_scope_id) : checked.size())) {
        return base::Errno{EINVAL};
    }
    return checked;
}

base::Status SocketAddress::to_caller(sockaddr* address, socklen_t* length) const {
    if (length == nullptr || (address == nullptr && *length > 0)) {
        return base::Errno{EFAULT};
    }
    if (static_cast<int>(*length) < 0) {
        return base::Errno{EINVAL};
    }
    if (*length > 0) {
        std::memcpy(address, &storage_, std::min(*length, size()));
    }
    *length = size();
    return {};
}

socklen_t SocketAddress::size() const {
    return cm::address_size(get());
}

uint16_t SocketAddress::port() const {
    return cm::port_of(get());
}

bool SocketAddress::is_wildcard() const {
    if (family() == AF_IB) {
        const auto native = as<sockaddr_ib>();
        return std::memcmp(&native.sib_addr, &in6addr_any, sizeof in6addr_any) == 0;
    }
    const auto v6 = as<sockaddr_in6>();
    return family() == AF_INET ? as<sockaddr_in>().sin_addr.s_addr == INADDR_ANY
                               : IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr);
}

bool SocketAddress::is_loopback() const {
    const auto v6 = as<sockaddr_in6>();
    return family() == AF_INET ? ntohl(as<sockaddr_in>().sin_addr.s_addr) >> 24 == IN_LOOPBACKNET
                               : IN6_IS_ADDR_LOOPBACK(&v6.sin6_addr);
}

std::string SocketAddress::text() const {
    std::array<char, INET6_ADDRSTRLEN> host{};
    if (family() == AF_INET) {
        const in_addr v4 = as<sockaddr_in>().sin_addr;
        return base::format("%s:%u", ::inet_ntop(AF_INET, &v4, host.data(), host.size()), ntohs(port()));
    }
    const auto native = as<sockaddr_ib>();
    const auto v6 = as<sockaddr_in6>();
    const void* bytes = family() == AF_IB ? static_cast<const void*>(&native.sib_addr) : &v6.sin6_addr;
    return base::format("[%s]:%u", ::inet_ntop(AF_INET6, bytes, host.data(), host.size()), ntohs(port()));
}

SocketAddress SocketAddress::with_port(uint16_t port) const {
    auto changed = as<sockaddr_in6>();
    changed.sin6_port = port;  // where IPv4 has it too
    return address_from(changed);
}

SocketAddress SocketAddress::unmapped() const {
    const auto v6 = as<sockaddr_in6>();
    if (family() != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) {
        return *this;
    }
    return address_from(sockaddr_in{AF_INET, v6.sin6_port, {v6.sin6_addr.s6_addr32[3]}});
}

SocketAddress SocketAddress::as_seen_by(int socket_family) const {
    if (family() != AF_INET || socket_family != AF_INET6) {
        return *this;
    }
    sockaddr_in6 mapped{.sin6_family = AF_INET6, .sin6_port = port()};
    mapped.sin6_addr.s6_addr32[2] = htonl(0xffff);
    mapped.sin6_addr.s6_addr32[3] = as<sockaddr_in>().sin_addr.s_addr;
    return address_from(mapped);
}

bool operator<(const SocketAddress& a, const SocketAddress& b) {
    const auto key = [](const SocketAddress& address) {
        const auto v6 = address.as_seen_by(AF_INET6).as<sockaddr_in6>();
        const uint32_t* host = v6.sin6_addr.s6_addr32;
        return std::tuple{host[3], v6.sin6_port, host[2], host[1], host[0]};
    };
    return key(a) < key(b);
}

}  // namespace hawser::rsocket
