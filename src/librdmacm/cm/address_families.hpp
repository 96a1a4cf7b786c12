// The three families of address that an id can have: IPv4, IPv6 and AF_IB.
#pragma once

#include <infiniband/ib.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>

#include <cstdint>
#include <cstring>

#include "common/base/byte_order.hpp"
#include "common/base/socket_address.hpp"

namespace hawser::cm {

using base::address_size;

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
    return base::big_endian(SocketAddress{address}.port());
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
