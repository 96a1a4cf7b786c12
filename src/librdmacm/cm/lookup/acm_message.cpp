#include "librdmacm/cm/lookup/acm_message.hpp"

#include <cstring>

#include "librdmacm/cm/address_families.hpp"

namespace hawser::cm {
namespace {

constexpr uint8_t acm_version = 1;
constexpr uint8_t acm_resolve = 1;
constexpr uint8_t acm_opcode_mask = 0x0F;  // a reply sets the top bit
constexpr uint32_t acm_source = 1;
constexpr uint32_t acm_destination = 2;
constexpr uint32_t acm_no_delay = 1U << 30;
constexpr uint16_t acm_ipv4 = 2;
constexpr uint16_t acm_ipv6 = 3;
constexpr uint16_t acm_path = 0x10;

static_assert(sizeof(AcmEntry) == sizeof(ibv_path_data) &&
              offsetof(AcmMessage, entries) == AcmMessage::header_size);

AcmEntry ip_entry(const sockaddr* address, uint32_t flags) {
    AcmEntry entry{.flags = flags, .type = address->sa_family == AF_INET ? acm_ipv4 : acm_ipv6};
    std::memcpy(entry.data, address, address_size(address));
    return entry;
}

AcmEntry path_entry(const AcmQuestion& question, uint32_t flags) {
    const auto to = copy_address<sockaddr_ib>(question.destination);
    ibv_path_record path{};
    std::memcpy(&path.dgid, &to.sib_addr, sizeof path.dgid);
    path.pkey = to.sib_pkey;
    if (question.source != nullptr && question.source->sa_family == AF_IB) {
        const auto from = copy_address<sockaddr_ib>(question.source);
        std::memcpy(&path.sgid, &from.sib_addr, sizeof path.sgid);
    }
    AcmEntry entry{.flags = flags, .type = acm_path};
    std::memcpy(entry.data, &path, sizeof path);
    return entry;
}

}  // namespace

std::optional<AcmMessage> encode_acm_request(const AcmQuestion& question, uint64_t transaction) {
    if (address_size(question.destination) == 0) {
        return std::nullopt;
    }
    AcmMessage request{.version = acm_version, .opcode = acm_resolve, .transaction = transaction};
    const uint32_t haste = question.cached_only ? acm_no_delay : 0;
    size_t count = 0;
    if (question.destination->sa_family == AF_IB) {
        request.entries[count++] = path_entry(question, haste);
    } else {
        if (is_specific_ip(question.source)) {
            request.entries[count++] = ip_entry(question.source, acm_source);
        }
        request.entries[count++] = ip_entry(question.destination, acm_destination | haste);
    }
    request.length = static_cast<uint16_t>(AcmMessage::header_size + (count * sizeof(AcmEntry)));
    return request;
}

std::optional<AcmAnswer> decode_acm_reply(std::span<const std::byte> bytes, uint64_t transaction) {
    AcmMessage reply{};
    if (bytes.size() < AcmMessage::header_size || bytes.size() > sizeof reply) {
        return std::nullopt;
    }
    std::memcpy(&reply, bytes.data(), bytes.size());
    if (reply.version != acm_version || (reply.opcode & acm_opcode_mask) != acm_resolve ||
        reply.status != 0 || reply.length != bytes.size() || reply.transaction != transaction) {
        return std::nullopt;
    }
    AcmAnswer answer;
    const size_t count = (bytes.size() - AcmMessage::header_size) / sizeof(AcmEntry);
    for (const AcmEntry& entry : std::span{reply.entries, count}) {
        if (entry.type == acm_path) {
            ibv_path_data& path = answer.paths.emplace_back(ibv_path_data{.flags = entry.flags});
            std::memcpy(&path.path, entry.data, sizeof path.path);
        } else if ((entry.flags & acm_source) != 0 && (entry.type == acm_ipv4 || entry.type == acm_ipv6)) {
            std::memcpy(&answer.source, entry.data, sizeof answer.source);
            answer.source.sin6_family = entry.type == acm_ipv4 ? AF_INET : AF_INET6;
        }
    }
    return answer.paths.empty() ? std::nullopt : std::optional{std::move(answer)};
}

}  // namespace hawser::cm
