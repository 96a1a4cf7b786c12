// The eleven CM messages, and their form on the wire. Numbers are in host order here.
#pragma once

#include <infiniband/cm.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>

namespace hawser::ibcmd {

constexpr uint8_t standard_class = 0x07;
constexpr uint8_t private_class = 0x09;  // the first vendor class
constexpr uint8_t class_version = 2;
constexpr uint8_t send_method = 0x03;

using Mad = std::array<uint8_t, 256>;
using Gid = std::array<uint8_t, 16>;
using PrivateData = std::array<uint8_t, 224>;

struct Info {
    uint8_t length;
    std::array<uint8_t, 72> bytes;
};

// What an MRA or a REJ answers. For an MRA, `other` is a LAP.
enum class Subject : uint8_t { req, rep, other };
enum class Transport : uint8_t { rc = 0, uc = 1, rd = 2, extended = 3 };
constexpr uint8_t extended_transport_xrc = 1;

struct WirePath {
    uint16_t sender_lid, receiver_lid;
    Gid sender_gid, receiver_gid;
    uint32_t flow_label;
    uint8_t rate, traffic_class, hop_limit, sl, subnet_local, ack_timeout;
};

template <uint16_t Attribute, size_t PrivateSize, ib_cm_event_type Arrival>
struct Kind {
    static constexpr uint16_t attribute = Attribute;
    static constexpr size_t private_size = PrivateSize;
    static constexpr ib_cm_event_type arrival = Arrival;
};

struct Req : Kind<0x10, IB_CM_REQ_PRIVATE_DATA_SIZE, IB_CM_REQ_RECEIVED> {
    uint32_t sender;
    uint64_t service_id, ca_guid;
    uint32_t qkey, qpn, psn;
    uint8_t responder_resources, initiator_depth;
    uint8_t receiver_cm_timeout, sender_cm_timeout, max_cm_retries;
    Transport transport;
    uint8_t extended_transport, flow_control, retry_count, rnr_retry_count, srq;
    uint16_t pkey;
    uint8_t mtu;
    WirePath primary, alternate;
};

struct Mra : Kind<0x11, IB_CM_MRA_PRIVATE_DATA_SIZE, IB_CM_MRA_RECEIVED> {
    uint32_t sender, receiver;
    Subject subject;
    uint8_t service_timeout;
};

struct Rej : Kind<0x12, IB_CM_REJ_PRIVATE_DATA_SIZE, IB_CM_REJ_RECEIVED> {
    uint32_t sender, receiver;
    Subject subject;
    uint16_t reason;
    Info info;
};

struct Rep : Kind<0x13, IB_CM_REP_PRIVATE_DATA_SIZE, IB_CM_REP_RECEIVED> {
    uint32_t sender, receiver;
    uint32_t qkey, qpn, eecn, psn;
    uint8_t responder_resources, initiator_depth, target_ack_delay, failover;
    uint8_t flow_control, rnr_retry_count, srq;
    uint64_t ca_guid;
};

struct Rtu : Kind<0x14, IB_CM_RTU_PRIVATE_DATA_SIZE, IB_CM_RTU_RECEIVED> {
    uint32_t sender, receiver;
};

struct Dreq : Kind<0x15, IB_CM_DREQ_PRIVATE_DATA_SIZE, IB_CM_DREQ_RECEIVED> {
    uint32_t sender, receiver, receiver_qpn;
};

struct Drep : Kind<0x16, IB_CM_DREP_PRIVATE_DATA_SIZE, IB_CM_DREP_RECEIVED> {
    uint32_t sender, receiver;
};

struct SidrReq : Kind<0x17, IB_CM_SIDR_REQ_PRIVATE_DATA_SIZE, IB_CM_SIDR_REQ_RECEIVED> {
    uint32_t request;
    uint16_t pkey;
    uint64_t service_id;
};

struct SidrRep : Kind<0x18, IB_CM_SIDR_REP_PRIVATE_DATA_SIZE, IB_CM_SIDR_REP_RECEIVED> {
    uint32_t request;
    uint8_t status;
    uint32_t qpn, qkey;
    uint64_t service_id;
    Info info;
};

struct Lap : Kind<0x19, IB_CM_LAP_PRIVATE_DATA_SIZE, IB_CM_LAP_RECEIVED> {
    uint32_t sender, receiver, receiver_qpn;
    uint8_t receiver_cm_timeout;
    WirePath path;
};

struct Apr : Kind<0x1a, IB_CM_APR_PRIVATE_DATA_SIZE, IB_CM_APR_RECEIVED> {
    uint32_t sender, receiver;
    uint8_t status;
    Info info;
};

struct CmMessage {
    using Body = std::variant<Req, Mra, Rej, Rep, Rtu, Dreq, Drep, SidrReq, SidrRep, Lap, Apr>;

    uint64_t transaction;
    Body body;
    PrivateData private_data;  // the first private_size bytes count
};

// Numbers lose the bits that their fields have no room for.
Mad encode(const CmMessage& message, uint8_t management_class);

// Nothing, unless it is a whole and well-formed CM message of this class.
std::optional<CmMessage> decode(std::span<const uint8_t> bytes, uint8_t management_class);

}  // namespace hawser::ibcmd
