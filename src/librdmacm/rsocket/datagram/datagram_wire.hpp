// The headers that datagram rsockets put in front of a payload.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "common/base/socket_address.hpp"

namespace hawser::rsocket {

// A datagram and its header on a UD queue pair fit in this.
inline constexpr size_t datagram_buffer_size = 2048;

struct HeaderBytes {
    std::array<uint8_t, 28> bytes{};
    size_t size = 0;
};

// Over UDP, which is how two sockets learn each other's queue pair.
struct UdpHeader {
    bool is_reply = false;   // with no payload
    uint32_t qp_number = 0;  // 0 if the sender has none
    size_t size = 0;

    [[nodiscard]] HeaderBytes encode(const SocketAddress& sender) const;
    static std::optional<UdpHeader> decode(std::span<const uint8_t> packet, int sender_family);
};

// Over a UD queue pair.
struct UdHeader {
    SocketAddress sender;

    static size_t size_for(int family) { return family == AF_INET ? 8 : 24; }
    [[nodiscard]] size_t size() const { return size_for(sender.family()); }
    [[nodiscard]] HeaderBytes encode() const;
    static std::optional<UdHeader> decode(std::span<const uint8_t> packet);
};

}  // namespace hawser::rsocket
