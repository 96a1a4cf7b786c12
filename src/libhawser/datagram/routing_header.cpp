#include "libhawser/datagram/routing_header.hpp"

#include <cstring>
#include <span>

#include "common/base/byte_order.hpp"

namespace hawser::detail {
namespace {

constexpr size_t ipv4_header_size = 20;
constexpr size_t ipv4_source_offset = 12;

bool has_valid_checksum(std::span<const std::byte> ipv4_header) {
    uint32_t sum = 0;
    for (size_t at = 0; at < ipv4_header.size(); at += sizeof(uint16_t)) {
        sum += base::load_big_endian<uint16_t>(&ipv4_header[at]);
    }
    return sum % UINT16_MAX == 0;
}

Address ipv4_address_at(const void* bytes) {
    sockaddr_in address{.sin_family = AF_INET};
    std::memcpy(&address.sin_addr, bytes, sizeof address.sin_addr);
    return Address{reinterpret_cast<const sockaddr*>(&address)};
}

}  // namespace

// RoCE v2 over IPv4 fills only the second half, and what is left in the first may look like IPv6.
// All else has the layout of IPv6, in which RoCE v1 carries an IPv4 address as a mapped one.
Address roce_sender(const ibv_grh& header) {
    const auto bytes = std::as_bytes(std::span{&header, 1});
    const auto second_half = bytes.last(ipv4_header_size);
    const bool begins_like_ipv6 = (bytes[0] >> 4) == std::byte{6};
    if (!begins_like_ipv6 || (second_half[0] == std::byte{0x45} && has_valid_checksum(second_half))) {
        return ipv4_address_at(&second_half[ipv4_source_offset]);
    }
    sockaddr_in6 address{.sin6_family = AF_INET6};
    std::memcpy(&address.sin6_addr, header.sgid.raw, sizeof address.sin6_addr);
    if (IN6_IS_ADDR_V4MAPPED(&address.sin6_addr)) {
        return ipv4_address_at(&header.sgid.raw[sizeof header.sgid - sizeof(in_addr)]);
    }
    return Address{reinterpret_cast<const sockaddr*>(&address)};
}

}  // namespace hawser::detail
