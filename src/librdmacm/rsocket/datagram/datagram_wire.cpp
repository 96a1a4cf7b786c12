#include "librdmacm/rsocket/datagram/datagram_wire.hpp"

#include <netinet/in.h>

#include <cstring>

#include "common/base/byte_order.hpp"

namespace hawser::rsocket {
namespace {

constexpr uint32_t udp_tag = 0x55555555;
constexpr uint8_t udp_data = 0;
constexpr uint8_t udp_reply = 7;

uint8_t ip_version_of(int family) {
    return family == AF_INET ? 4 : 6;
}

uint8_t udp_header_size(int family) {
    return family == AF_INET ? 16 : 28;
}

void store_host(uint8_t* to, const SocketAddress& address) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(address.get());
    if (address.family() == AF_INET) {
        std::memcpy(to, bytes + offsetof(sockaddr_in, sin_addr), sizeof(in_addr));
    } else {
        std::memcpy(to, bytes + offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr));
    }
}

}  // namespace

HeaderBytes UdpHeader::encode(const SocketAddress& sender) const {
    HeaderBytes header{.size = udp_header_size(sender.family())};
    base::store_big_endian(&header.bytes[0], udp_tag);
    header.bytes[4] = ip_version_of(sender.family());
    header.bytes[5] = is_reply ? udp_reply : udp_data;
    header.bytes[6] = udp_header_size(sender.family());
    base::store_big_endian(&header.bytes[8], qp_number);
    store_host(&header.bytes[12], sender);
    return header;
}

std::optional<UdpHeader> UdpHeader::decode(std::span<const uint8_t> packet, int sender_family) {
    const uint8_t size = udp_header_size(sender_family);
    if (packet.size() < size || base::load_big_endian<uint32_t>(&packet[0]) != udp_tag ||
        packet[4] != ip_version_of(sender_family) || (packet[5] != udp_data && packet[5] != udp_reply) ||
        packet[6] != size) {
        return std::nullopt;
    }
    return UdpHeader{packet[5] == udp_reply, base::load_big_endian<uint32_t>(&packet[8]) & 0xffffff, size};
}

HeaderBytes UdHeader::encode() const {
    HeaderBytes header{.size = size()};
    header.bytes[0] = ip_version_of(sender.family());
    header.bytes[1] = static_cast<uint8_t>(size());
    base::store_big_endian(&header.bytes[2], sender.port());
    store_host(&header.bytes[sender.family() == AF_INET ? 4 : 8], sender);
    return header;
}

std::optional<UdHeader> UdHeader::decode(std::span<const uint8_t> packet) {
    if (packet.size() < size_for(AF_INET) || (packet[0] != 4 && packet[0] != 6)) {
        return std::nullopt;
    }
    const size_t size = size_for(packet[0] == 4 ? AF_INET : AF_INET6);
    if (packet[1] != size || packet.size() < size) {
        return std::nullopt;
    }
    if (packet[0] == 4) {
        sockaddr_in v4{.sin_family = AF_INET};
        std::memcpy(&v4.sin_port, &packet[2], sizeof v4.sin_port);
        std::memcpy(&v4.sin_addr, &packet[4], sizeof v4.sin_addr);
        return UdHeader{SocketAddress{reinterpret_cast<const sockaddr*>(&v4)}};
    }
    sockaddr_in6 v6{.sin6_family = AF_INET6};
    std::memcpy(&v6.sin6_port, &packet[2], sizeof v6.sin6_port);
    std::memcpy(&v6.sin6_addr, &packet[8], sizeof v6.sin6_addr);
    return UdHeader{SocketAddress{reinterpret_cast<const sockaddr*>(&v6)}};
}

}  // namespace hawser::rsocket
