#include "ibcmd/protocol/message.hpp"

#include <algorithm>

#include "common/base/byte_order.hpp"

namespace hawser::ibcmd {
namespace {

constexpr uint8_t base_version = 1;
constexpr size_t transaction_offset = 8;
constexpr size_t attribute_offset = 16;
constexpr size_t header_size = 24;
constexpr size_t payload_size = sizeof(Mad) - header_size;

// A field: `width` bits, which start `skipped` bits below the top of payload byte `offset`.
struct Bits {
    size_t offset;
    unsigned width;
    unsigned skipped = 0;

    [[nodiscard]] size_t bytes() const { return (skipped + width + 7) / 8; }
    [[nodiscard]] size_t shift() const { return (bytes() * 8) - skipped - width; }
    [[nodiscard]] uint64_t mask() const { return ~uint64_t{0} >> (64 - width); }
};

struct BitWriter {
    template <class Number>
    void operator()(Number number, Bits field) const {
        uint64_t bits = (static_cast<uint64_t>(number) & field.mask()) << field.shift();
        for (size_t index = field.bytes(); index-- > 0; bits >>= 8) {
            payload[field.offset + index] |= static_cast<uint8_t>(bits);
        }
    }
    void bytes(std::span<const uint8_t> from, size_t offset) const {
        std::copy(from.begin(), from.end(), payload + offset);
    }

    uint8_t* payload;
};

struct BitReader {
    template <class Number>
    void operator()(Number& number, Bits field) const {
        uint64_t bits = 0;
        for (size_t index = 0; index < field.bytes(); ++index) {
            bits = (bits << 8) | payload[field.offset + index];
        }
        number = static_cast<Number>((bits >> field.shift()) & field.mask());
    }
    void bytes(std::span<uint8_t> to, size_t offset) const {
        std::copy_n(payload + offset, to.size(), to.begin());
    }

    const uint8_t* payload;
};

// Each layout is written once, and `field` either reads or writes it.

void lay_out_req_path(auto field, WirePath& path, size_t start) {
    field(path.sender_lid, {start, 16});
    field(path.receiver_lid, {start + 2, 16});
    field.bytes(path.sender_gid, start + 4);
    field.bytes(path.receiver_gid, start + 20);
    field(path.flow_label, {start + 36, 20});
    field(path.rate, {start + 39, 6, 2});
    field(path.traffic_class, {start + 40, 8});
    field(path.hop_limit, {start + 41, 8});
    field(path.sl, {start + 42, 4});
    field(path.subnet_local, {start + 42, 1, 4});
    field(path.ack_timeout, {start + 43, 5});
}

void lay_out(auto field, Req& req) {
    field(req.sender, {0, 32});
    field(req.service_id, {8, 64});
    field(req.ca_guid, {16, 64});
    field(req.qkey, {28, 32});
    field(req.qpn, {32, 24});
    field(req.responder_resources, {35, 8});
    field(req.initiator_depth, {39, 8});
    field(req.receiver_cm_timeout, {43, 5});
    field(req.transport, {43, 2, 5});
    field(req.flow_control, {43, 1, 7});
    field(req.psn, {44, 24});
    field(req.sender_cm_timeout, {47, 5});
    field(req.retry_count, {47, 3, 5});
    field(req.pkey, {48, 16});
    field(req.mtu, {50, 4});
    field(req.rnr_retry_count, {50, 3, 5});
    field(req.max_cm_retries, {51, 4});
    field(req.srq, {51, 1, 4});
    field(req.extended_transport, {51, 3, 5});
    lay_out_req_path(field, req.primary, 52);
    lay_out_req_path(field, req.alternate, 96);
}

void lay_out(auto field, Mra& mra) {
    field(mra.subject, {8, 2});
    field(mra.service_timeout, {9, 5});
}

void lay_out(auto field, Rej& rej) {
    field(rej.subject, {8, 2});
    field(rej.info.length, {9, 7});
    field(rej.reason, {10, 16});
    field.bytes(rej.info.bytes, 12);
}

void lay_out(auto field, Rep& rep) {
    field(rep.qkey, {8, 32});
    field(rep.qpn, {12, 24});
    field(rep.eecn, {16, 24});
    field(rep.psn, {20, 24});
    field(rep.responder_resources, {24, 8});
    field(rep.initiator_depth, {25, 8});
    field(rep.target_ack_delay, {26, 5});
    field(rep.failover, {26, 2, 5});
    field(rep.flow_control, {26, 1, 7});
    field(rep.rnr_retry_count, {27, 3});
    field(rep.srq, {27, 1, 3});
    field(rep.ca_guid, {28, 64});
}

void lay_out(auto /*field*/, Rtu& /*rtu*/) {}

void lay_out(auto field, Dreq& dreq) {
    field(dreq.receiver_qpn, {8, 24});
}

void lay_out(auto /*field*/, Drep& /*drep*/) {}

void lay_out(auto field, SidrReq& req) {
    field(req.request, {0, 32});
    field(req.pkey, {4, 16});
    field(req.service_id, {8, 64});
}

void lay_out(auto field, SidrRep& rep) {
    field(rep.request, {0, 32});
    field(rep.status, {4, 8});
    field(rep.info.length, {5, 8});
    field(rep.qpn, {8, 24});
    field(rep.service_id, {12, 64});
    field(rep.qkey, {20, 32});
    field.bytes(rep.info.bytes, 24);
}

void lay_out(auto field, Lap& lap) {
    field(lap.receiver_qpn, {12, 24});
    field(lap.receiver_cm_timeout, {15, 5});
    field(lap.path.sender_lid, {20, 16});
    field(lap.path.receiver_lid, {22, 16});
    field.bytes(lap.path.sender_gid, 24);
    field.bytes(lap.path.receiver_gid, 40);
    field(lap.path.flow_label, {56, 20});
    field(lap.path.traffic_class, {59, 8});
    field(lap.path.hop_limit, {60, 8});
    field(lap.path.rate, {61, 6, 2});
    field(lap.path.sl, {62, 4});
    field(lap.path.subnet_local, {62, 1, 4});
    field(lap.path.ack_timeout, {63, 5});
}

void lay_out(auto field, Apr& apr) {
    field(apr.info.length, {8, 8});
    field(apr.status, {9, 8});
    field.bytes(apr.info.bytes, 12);
}

template <class Body>
void lay_out_payload(auto field, Body& body, PrivateData& data) {
    if constexpr (requires { body.receiver; }) {
        field(body.sender, {0, 32});
        field(body.receiver, {4, 32});
    }
    lay_out(field, body);
    field.bytes({data.data(), Body::private_size}, payload_size - Body::private_size);
}

template <class Body>
bool well_formed(const Body& body) {
    bool good = true;
    if constexpr (requires { body.info; }) {
        good = body.info.length <= body.info.bytes.size();
    }
    if constexpr (requires { body.subject; }) {
        good = good && body.subject <= Subject::other;
    }
    return good;
}

template <size_t Index = 0>
bool read_body(uint16_t attribute, BitReader reader, CmMessage& message) {
    if constexpr (Index == std::variant_size_v<CmMessage::Body>) {
        return false;
    } else if (attribute != std::variant_alternative_t<Index, CmMessage::Body>::attribute) {
        return read_body<Index + 1>(attribute, reader, message);
    } else {
        auto& body = message.body.emplace<Index>();
        lay_out_payload(reader, body, message.private_data);
        return well_formed(body);
    }
}

}  // namespace

Mad encode(const CmMessage& message, uint8_t management_class) {
    Mad mad{base_version, management_class, class_version, send_method};
    base::store_big_endian(&mad[transaction_offset], message.transaction);
    PrivateData data = message.private_data;
    const auto write_body = [&](auto body) {
        base::store_big_endian(&mad[attribute_offset], body.attribute);
        lay_out_payload(BitWriter{&mad[header_size]}, body, data);
    };
    std::visit(write_body, message.body);
    return mad;
}

std::optional<CmMessage> decode(std::span<const uint8_t> bytes, uint8_t management_class) {
    const uint8_t start[] = {base_version, management_class, class_version, send_method};
    if (bytes.size() != sizeof(Mad) || !std::equal(std::begin(start), std::end(start), bytes.begin())) {
        return std::nullopt;
    }
    CmMessage message{};
    message.transaction = base::load_big_endian<uint64_t>(&bytes[transaction_offset]);
    if (!read_body(base::load_big_endian<uint16_t>(&bytes[attribute_offset]), {&bytes[header_size]},
                   message)) {
        return std::nullopt;
    }
    return message;
}

}  // namespace hawser::ibcmd
