// The three families of address that an id can have: IPv4, IPv6 and AF_IB.
#pragma once

#include <infiniband/ib.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>

#include <cstdint>
#include <cstring>

#include "common/base/byte_order.hpp"

namespace hawser::cm {

// 0 for NULL and for any other family.
inline uint16_t address_size(const sockaddr* address) {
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

// A zero-padded copy in a type that has room for it.
template <class Storage>
Storage copy_address(const sockaddr* address) {
    Storage copy{};
    if (const size_t size = address_size(address); size > 0 && size <= sizeof copy) {
        std::memcpy(&copy, address, size);
    }
    return copy;
}

// False for a wildcard, for NULL and for AF_IB.
inline bool is_specific_ip(const sockaddr* address) {
    if (address != nullptr && address->sa_family == AF_INET) {
        return copy_address<sockaddr_in>(address).sin_addr.s_addr != INADDR_ANY;
    }
    const auto ipv6 = copy_address<sockaddr_in6>(address);
    return ipv6.sin6_family == AF_INET6 && !IN6_IS_ADDR_UNSPECIFIED(&ipv6.sin6_addr);
}

// In network order.
inline uint16_t port_of(const sockaddr* address) {
    if (address->sa_family == AF_IB) {
        const uint64_t service_id = base::big_endian<uint64_t>(copy_address<sockaddr_ib>(address).sib_sid);
        return base::big_endian(static_cast<uint16_t>(service_id));
    }
    return copy_address<sockaddr_in6>(address).sin6_port;  // where IPv4 has it too
}

// The AF_IB address of a port (in network order; 0 for any) at a GID.
inline sockaddr_ib native_address(const void* gid, uint16_t pkey, int port_space, uint16_t port) {
    const uint64_t service_id = (static_cast<uint64_t>(port_space) << 16) | base::big_endian(port);
    sockaddr_ib address{.sib_family = AF_IB,
                        .sib_pkey = pkey,
                        .sib_sid = base::big_endian(service_id),
                        .sib_sid_mask = base::big_endian<uint64_t>(port != 0 ? ~0ULL : RDMA_IB_IP_PS_MASK)};
    std::memcpy(&address.sib_addr, gid, sizeof address.sib_addr);
    return address;
}

}  // namespace hawser::cm
