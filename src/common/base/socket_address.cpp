#include "common/base/socket_address.hpp"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "common/base/byte_order.hpp"
#include "common/base/text.hpp"

namespace hawser::base {

uint16_t address_size(const sockaddr* address) {
    switch (address != nullptr ? address->sa_family : AF_UNSPEC) {
        case AF_INET:
            return sizeof(sockaddr_in);
        case AF_INET6:
            return sizeof(sockaddr_in6);
        case AF_IB:
            return sizeof(sockaddr_ib);
        default:
            return 0;
    }
}

SocketAddress::SocketAddress(const sockaddr* trusted) {
    if (const size_t size = address_size(trusted)) {
        std::memcpy(&storage_, trusted, size);
    }
}

SocketAddress SocketAddress::wildcard(int family) {
    SocketAddress any;
    if (family == AF_IB) {
        any.storage_.ib = {.sib_pkey = 0xffff,
                           .sib_sid = big_endian<uint64_t>(RDMA_IB_IP_PS_TCP),
                           .sib_sid_mask = big_endian<uint64_t>(RDMA_IB_IP_PS_MASK)};
    }
    any.storage_.any.sa_family = static_cast<sa_family_t>(family);
    return any;
}

Result<SocketAddress> SocketAddress::from_caller(const sockaddr* address, socklen_t length, int family) {
    if (length < sizeof(sa_family_t) || length > sizeof(sockaddr_storage)) {
        return Errno{EINVAL};
    }
    if (address == nullptr) {
        return Errno{EFAULT};
    }
    SocketAddress given;
    std::memcpy(&given.storage_, address, std::min<size_t>(length, sizeof given.storage_));
    if (given.family() != family) {
        return Errno{EAFNOSUPPORT};
    }
    if (length < (family == AF_INET6 ? offsetof(sockaddr_in6, sin6_scope_id) : given.size())) {
        return Errno{EINVAL};
    }
    return SocketAddress{given.get()};
}

Status SocketAddress::to_caller(sockaddr* address, socklen_t* length) const {
    if (length == nullptr || (address == nullptr && *length > 0)) {
        return Errno{EFAULT};
    }
    if (static_cast<int>(*length) < 0) {
        return Errno{EINVAL};
    }
    if (*length > 0) {
        std::memcpy(address, &storage_, std::min(*length, size()));
    }
    *length = size();
    return {};
}

std::optional<SocketAddress> SocketAddress::parse(const sockaddr* address, socklen_t length) {
    for (const int family : {AF_INET, AF_INET6}) {
        if (const Result<SocketAddress> given = from_caller(address, length, family)) {
            return given->unmapped();
        }
    }
    return std::nullopt;
}

SocketAddress SocketAddress::ask(Query* query, int fd) {
    SocketAddress answer;
    socklen_t length = sizeof answer.storage_;
    const bool answered = query(fd, &answer.storage_.any, &length) == 0;
    return answered ? parse(answer.get(), length).value_or(SocketAddress{}) : SocketAddress{};
}

const void* SocketAddress::host() const {
    if (family() == AF_IB) {
        return &storage_.ib.sib_addr;
    }
    return family() == AF_INET ? static_cast<const void*>(&storage_.v4.sin_addr) : &storage_.v6.sin6_addr;
}

uint16_t SocketAddress::port() const {
    return family() == AF_IB ? static_cast<uint16_t>(big_endian<uint64_t>(storage_.ib.sib_sid))
                             : ntohs(storage_.v6.sin6_port);  // where IPv4 has it too
}

bool SocketAddress::is_wildcard() const {
    return std::memcmp(host(), &in6addr_any, host_size()) == 0;
}

bool SocketAddress::is_loopback() const {
    return family() == AF_INET ? ntohl(storage_.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
                               : family() == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&storage_.v6.sin6_addr);
}

bool SocketAddress::same_host(const SocketAddress& other) const {
    return family() == other.family() && std::memcmp(host(), other.host(), host_size()) == 0;
}

std::string SocketAddress::text() const {
    char shown[INET6_ADDRSTRLEN];
    ::inet_ntop(family() == AF_INET ? AF_INET : AF_INET6, host(), shown, sizeof shown);
    if (family() == AF_INET6 && storage_.v6.sin6_scope_id != 0) {
        return format("[%s%%%u]:%u", shown, storage_.v6.sin6_scope_id, port());
    }
    return format(family() == AF_INET ? "%s:%u" : "[%s]:%u", shown, port());
}

SocketAddress SocketAddress::with_port(uint16_t port) const {
    SocketAddress changed = *this;
    changed.storage_.v6.sin6_port = htons(port);
    return changed;
}

SocketAddress SocketAddress::unmapped() const {
    if (family() != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&storage_.v6.sin6_addr)) {
        return *this;
    }
    SocketAddress plain = wildcard(AF_INET).with_port(port());
    plain.storage_.v4.sin_addr.s_addr = storage_.v6.sin6_addr.s6_addr32[3];
    return plain;
}

SocketAddress SocketAddress::as_seen_by(int socket_family) const {
    if (family() != AF_INET || socket_family != AF_INET6) {
        return *this;
    }
    SocketAddress mapped = wildcard(AF_INET6).with_port(port());
    mapped.storage_.v6.sin6_addr.s6_addr32[2] = htonl(0xffff);
    mapped.storage_.v6.sin6_addr.s6_addr32[3] = storage_.v4.sin_addr.s_addr;
    return mapped;
}

bool operator<(const SocketAddress& a, const SocketAddress& b) {
    const auto key = [](const SocketAddress& address) {
        const sockaddr_in6 v6 = address.as_seen_by(AF_INET6).storage_.v6;
        const uint32_t* host = v6.sin6_addr.s6_addr32;
        return std::tuple{host[3], v6.sin6_port, host[2], host[1], host[0]};
    };
    return key(a) < key(b);
}

}  // namespace hawser::base
