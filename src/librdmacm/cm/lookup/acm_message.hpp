// The resolve request and reply of ibacm, the optional daemon that caches InfiniBand routes.
#pragma once

#include <infiniband/sa.h>
#include <netinet/in.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace hawser::cm {

struct AcmQuestion {
    const sockaddr* source = nullptr;
    const sockaddr* destination = nullptr;
    bool cached_only = false;
};

struct AcmAnswer {
    std::vector<ibv_path_data> paths;  // never empty
    sockaddr_in6 source{};             // or a sockaddr_in; the family is 0 if the daemon named none
};

struct AcmEntry {
    uint32_t flags;
    uint16_t type, reserved;
    uint8_t data[64];
};

struct AcmMessage {  // in host order
    static constexpr size_t header_size = 16;

    uint8_t version, opcode, status, reserved[3];
    uint16_t length;
    uint64_t transaction;
    AcmEntry entries[8];
};

// Nothing if there is no destination to ask about.
std::optional<AcmMessage> encode_acm_request(const AcmQuestion& question, uint64_t transaction);

// Nothing unless the bytes are a whole, successful reply to that transaction, with a route.
std::optional<AcmAnswer> decode_acm_reply(std::span<const std::byte> bytes, uint64_t transaction);

}  // namespace hawser::cm
