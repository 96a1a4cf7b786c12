// The commands of the ucm device, which hawser-ibcmd serves too.
#pragma once

#include <infiniband/cm_abi.h>

#include <cstdint>

#include "common/kernel/command.hpp"

namespace hawser::kernel::ucm {

struct CreateId : ib_ucm_create_id {
    static constexpr CommandName name{IB_USER_CM_CMD_CREATE_ID, "CREATE_ID"};
    using Reply = ib_ucm_create_id_resp;
};

struct DestroyId : ib_ucm_destroy_id {
    static constexpr CommandName name{IB_USER_CM_CMD_DESTROY_ID, "DESTROY_ID"};
    using Reply = ib_ucm_destroy_id_resp;
};

struct AttrId : ib_ucm_attr_id {
    static constexpr CommandName name{IB_USER_CM_CMD_ATTR_ID, "ATTR_ID"};
    using Reply = ib_ucm_attr_id_resp;
};

struct Listen : ib_ucm_listen {
    static constexpr CommandName name{IB_USER_CM_CMD_LISTEN, "LISTEN"};
};

struct Notify : ib_ucm_notify {
    static constexpr CommandName name{IB_USER_CM_CMD_NOTIFY, "NOTIFY"};
};

struct Establish : cm_abi_establish {
    static constexpr CommandName name{IB_USER_CM_CMD_ESTABLISH, "ESTABLISH"};
};

struct SendReq : ib_ucm_req {
    static constexpr CommandName name{IB_USER_CM_CMD_SEND_REQ, "SEND_REQ"};
};

struct SendRep : ib_ucm_rep {
    static constexpr CommandName name{IB_USER_CM_CMD_SEND_REP, "SEND_REP"};
};

struct SendRtu : ib_ucm_private_data {
    static constexpr CommandName name{IB_USER_CM_CMD_SEND_RTU, "SEND_RTU"};
};

struct SendDreq : ib_ucm_private_data {
    static constexpr CommandName name{IB_USER_CM_CMD_SEND_DREQ, "SEND_DREQ"};
};

struct SendDrep : ib_ucm_private_data {
    static constexpr CommandName name{IB_USER_CM_CMD_SEND_DREP, "SEND_DREP"};
};

struct SendRej : ib_ucm_info {
    static constexpr CommandName name{IB_USER_CM_CMD_SEND_REJ, "SEND_REJ"};
};

struct SendMra : ib_ucm_mra {
    static constexpr CommandName name{IB_USER_CM_CMD_SEND_MRA, "SEND_MRA"};
};

struct SendLap : ib_ucm_lap {
    static constexpr CommandName name{IB_USER_CM_CMD_SEND_LAP, "SEND_LAP"};
};

struct SendApr : ib_ucm_info {
    static constexpr CommandName name{IB_USER_CM_CMD_SEND_APR, "SEND_APR"};
};

struct SendSidrReq : ib_ucm_sidr_req {
    static constexpr CommandName name{IB_USER_CM_CMD_SEND_SIDR_REQ, "SEND_SIDR_REQ"};
};

struct SendSidrRep : ib_ucm_sidr_rep {
    static constexpr CommandName name{IB_USER_CM_CMD_SEND_SIDR_REP, "SEND_SIDR_REP"};
};

struct GetEvent : ib_ucm_event_get {
    static constexpr CommandName name{IB_USER_CM_CMD_EVENT, "EVENT"};
    using Reply = ib_ucm_event_resp;
};

struct InitQpAttr : ib_ucm_init_qp_attr {
    static constexpr CommandName name{IB_USER_CM_CMD_INIT_QP_ATTR, "INIT_QP_ATTR"};
    using Reply = ib_uverbs_qp_attr;
};

// The rest is known only to hawser-ibcmd.

struct QueryState : ib_ucm_attr_id {
    static constexpr CommandName name{0x100, "QUERY_STATE"};
    struct Reply {
        uint32_t state;
        uint32_t lap_state;
    };
};

// With this bit in an event's `present`, its `reserved` member holds EventDetails.
constexpr uint32_t details_present = 0x100;

struct EventDetails {
    uint8_t state;
    uint8_t lap_state;
    uint8_t info_length;
    uint8_t reserved;
};

inline uint64_t address_of(const void* pointer) {
    return reinterpret_cast<uintptr_t>(pointer);
}

inline void* pointer_at(uint64_t address) {
    return reinterpret_cast<void*>(static_cast<uintptr_t>(address));
}

}  // namespace hawser::kernel::ucm
