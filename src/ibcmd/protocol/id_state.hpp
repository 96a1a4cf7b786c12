// The state of one id.
#pragma once

#include <infiniband/cm.h>

#include <compare>
#include <cstdint>
#include <optional>

#include "ibcmd/protocol/adapter.hpp"
#include "ibcmd/protocol/timing.hpp"

namespace hawser::ibcmd {

using Handle = uint32_t;  // never 0

// Whom an id or a datagram is charged to. The default stands for the service itself.
struct Owner {
    uint64_t client = 0;
    uint32_t user = UINT32_MAX;
};

// A message that is sent again until it is answered.
struct Unanswered {
    CmMessage message;
    Duration interval;
    unsigned retries_left;
};

// Tells repeated SIDR requests from new ones.
struct SidrOrigin {
    uint8_t port;
    uint16_t lid;
    Gid gid;
    uint32_t request;

    auto operator<=>(const SidrOrigin&) const = default;
};

// What is agreed with the peer. An id that is used again starts with a new one.
struct Agreement {
    uint64_t transaction = 0;
    uint32_t remote_id = 0;
    uint64_t remote_guid = 0;
    MadAddress peer{};  // where messages go, which need not be the QP's route
    QpRoute route{};
    std::optional<QpRoute> alternate;
    std::optional<QpRoute> proposed;  // by a LAP that has no answer yet
    bool paths_changed = false;       // by an accepted LAP or a migration
    uint16_t pkey = 0;
    uint8_t mtu = 0;

    ibv_qp_type qp_type = IBV_QPT_RC;
    uint32_t local_qpn = 0;
    uint32_t remote_qpn = 0;
    uint32_t rq_psn = 0;
    uint32_t sq_psn = 0;
    uint8_t responder_resources = 0;
    uint8_t initiator_depth = 0;
    uint8_t retry_count = 0;
    uint8_t rnr_retry_count = 0;

    Duration resend_interval{};
    uint8_t max_cm_retries = 0;
    uint8_t target_ack_delay = 0;  // known only to the active side
    std::optional<CmMessage> rtu;  // sent again when the REP is
};

struct IdState {
    template <class... State>
    [[nodiscard]] bool in(State... states) const {
        return ((state == states) || ...);
    }

    // Each of these covers a state and its MRA form.
    [[nodiscard]] bool awaits_rep() const { return in(IB_CM_REQ_SENT, IB_CM_MRA_REQ_RCVD); }
    [[nodiscard]] bool owes_rep() const { return in(IB_CM_REQ_RCVD, IB_CM_MRA_REQ_SENT); }
    [[nodiscard]] bool awaits_rtu() const { return in(IB_CM_REP_SENT, IB_CM_MRA_REP_RCVD); }
    [[nodiscard]] bool owes_rtu() const { return in(IB_CM_REP_RCVD, IB_CM_MRA_REP_SENT); }
    [[nodiscard]] bool awaits_apr() const {
        return lap_state == IB_CM_LAP_SENT || lap_state == IB_CM_MRA_LAP_RCVD;
    }
    [[nodiscard]] bool owes_apr() const {
        return lap_state == IB_CM_LAP_RCVD || lap_state == IB_CM_MRA_LAP_SENT;
    }

    Handle handle = 0;
    Owner owner;
    ib_cm_state state = IB_CM_IDLE;
    ib_cm_lap_state lap_state = IB_CM_LAP_IDLE;  // idle unless established
    uint32_t local_id = 0;
    bool local_id_used = false;
    bool orphan = false;  // destroyed, and kept only to repeat its DREQ
    uint64_t service_id = 0;
    uint64_t service_mask = 0;
    Agreement terms;

    std::optional<Time> timer;
    std::optional<Unanswered> unanswered;
    std::optional<CmMessage> answer;  // the MRA or DREP that is sent again when its cause is
    std::optional<SidrOrigin> sidr_origin;
};

}  // namespace hawser::ibcmd
