/* SPDX-License-Identifier: MIT */
/* The commands of the kernel's ucm device, ABI 4 and 5. Members that hold pointers are 64 bits wide. */
#ifndef CM_ABI_H
#define CM_ABI_H

#include <linux/types.h>
#include <rdma/ib_user_sa.h>
#include <rdma/ib_user_verbs.h>

#define IB_USER_CM_MIN_ABI_VERSION 4
#define IB_USER_CM_MAX_ABI_VERSION 5

/* These were in <rdma/ib_user_cm.h>, which left Linux with the device. Sharing its guard lets a
 * program include both on an old system. */
#ifndef IB_USER_CM_H
#define IB_USER_CM_H

#define IB_USER_CM_ABI_VERSION 5

enum {
    IB_USER_CM_CMD_CREATE_ID,
    IB_USER_CM_CMD_DESTROY_ID,
    IB_USER_CM_CMD_ATTR_ID,
    IB_USER_CM_CMD_LISTEN,
    IB_USER_CM_CMD_NOTIFY,
    IB_USER_CM_CMD_SEND_REQ,
    IB_USER_CM_CMD_SEND_REP,
    IB_USER_CM_CMD_SEND_RTU,
    IB_USER_CM_CMD_SEND_DREQ,
    IB_USER_CM_CMD_SEND_DREP,
    IB_USER_CM_CMD_SEND_REJ,
    IB_USER_CM_CMD_SEND_MRA,
    IB_USER_CM_CMD_SEND_LAP,
    IB_USER_CM_CMD_SEND_APR,
    IB_USER_CM_CMD_SEND_SIDR_REQ,
    IB_USER_CM_CMD_SEND_SIDR_REP,
    IB_USER_CM_CMD_EVENT,
    IB_USER_CM_CMD_INIT_QP_ATTR
};

struct ib_ucm_cmd_hdr {
    __u32 cmd;
    __u16 in;
    __u16 out;
};

struct ib_ucm_create_id {
    __u64 uid;
    __u64 response;
};

struct ib_ucm_create_id_resp {
    __u32 id;
};

struct ib_ucm_destroy_id {
    __u64 response;
    __u32 id;
    __u32 reserved;
};

struct ib_ucm_destroy_id_resp {
    __u32 events_reported;
};

struct ib_ucm_attr_id {
    __u64 response;
    __u32 id;
    __u32 reserved;
};

struct ib_ucm_attr_id_resp {
    __be64 service_id;
    __be64 service_mask;
    __be32 local_id;
    __be32 remote_id;
};

struct ib_ucm_init_qp_attr {
    __u64 response;
    __u32 id;
    __u32 qp_state;
};

struct ib_ucm_listen {
    __be64 service_id;
    __be64 service_mask;
    __u32 id;
    __u32 reserved;
};

struct ib_ucm_notify {
    __u32 id;
    __u32 event;
};

struct ib_ucm_private_data {
    __u64 data;
    __u32 id;
    __u8 len;
    __u8 reserved[3];
};

struct ib_ucm_req {
    __u32 id;
    __u32 qpn;
    __u32 qp_type;
    __u32 psn;
    __be64 sid;
    __u64 data;
    __u64 primary_path;
    __u64 alternate_path;
    __u8 len;
    __u8 peer_to_peer;
    __u8 responder_resources;
    __u8 initiator_depth;
    __u8 remote_cm_response_timeout;
    __u8 flow_control;
    __u8 local_cm_response_timeout;
    __u8 retry_count;
    __u8 rnr_retry_count;
    __u8 max_cm_retries;
    __u8 srq;
    __u8 reserved[5];
};

struct ib_ucm_rep {
    __u64 uid;
    __u64 data;
    __u32 id;
    __u32 qpn;
    __u32 psn;
    __u8 len;
    __u8 responder_resources;
    __u8 initiator_depth;
    __u8 target_ack_delay;
    __u8 failover_accepted;
    __u8 flow_control;
    __u8 rnr_retry_count;
    __u8 srq;
    __u8 reserved[4];
};

struct ib_ucm_info {
    __u32 id;
    __u32 status;
    __u64 info;
    __u64 data;
    __u8 info_len;
    __u8 data_len;
    __u8 reserved[6];
};

struct ib_ucm_mra {
    __u64 data;
    __u32 id;
    __u8 len;
    __u8 timeout;
    __u8 reserved[2];
};

struct ib_ucm_lap {
    __u64 path;
    __u64 data;
    __u32 id;
    __u8 len;
    __u8 reserved[3];
};

struct ib_ucm_sidr_req {
    __u32 id;
    __u32 timeout;
    __be64 sid;
    __u64 data;
    __u64 path;
    __u16 reserved_pkey;
    __u8 len;
    __u8 max_cm_retries;
    __u8 reserved[4];
};

struct ib_ucm_sidr_rep {
    __u32 id;
    __u32 qpn;
    __u32 qkey;
    __u32 status;
    __u64 info;
    __u64 data;
    __u8 info_len;
    __u8 data_len;
    __u8 reserved[6];
};

struct ib_ucm_event_get {
    __u64 response;
    __u64 data;
    __u64 info;
    __u8 data_len;
    __u8 info_len;
    __u8 reserved[6];
};

struct ib_ucm_req_event_resp {
    struct ib_user_path_rec primary_path;
    struct ib_user_path_rec alternate_path;
    __be64 remote_ca_guid;
    __u32 remote_qkey;
    __u32 remote_qpn;
    __u32 qp_type;
    __u32 starting_psn;
    __u8 responder_resources;
    __u8 initiator_depth;
    __u8 local_cm_response_timeout;
    __u8 flow_control;
    __u8 remote_cm_response_timeout;
    __u8 retry_count;
    __u8 rnr_retry_count;
    __u8 srq;
    __u8 port;
    __u8 reserved[7];
};

struct ib_ucm_rep_event_resp {
    __be64 remote_ca_guid;
    __u32 remote_qkey;
    __u32 remote_qpn;
    __u32 starting_psn;
    __u8 responder_resources;
    __u8 initiator_depth;
    __u8 target_ack_delay;
    __u8 failover_accepted;
    __u8 flow_control;
    __u8 rnr_retry_count;
    __u8 srq;
    __u8 reserved[5];
};

struct ib_ucm_rej_event_resp {
    __u32 reason;
};

struct ib_ucm_mra_event_resp {
    __u8 timeout;
    __u8 reserved[3];
};

struct ib_ucm_lap_event_resp {
    struct ib_user_path_rec path;
};

struct ib_ucm_apr_event_resp {
    __u32 status;
};

struct ib_ucm_sidr_req_event_resp {
    __u16 pkey;
    __u8 port;
    __u8 reserved;
};

struct ib_ucm_sidr_rep_event_resp {
    __u32 status;
    __u32 qkey;
    __u32 qpn;
};

/* Bits of `present`. */
#define IB_UCM_PRES_DATA 0x01
#define IB_UCM_PRES_INFO 0x02
#define IB_UCM_PRES_PRIMARY 0x04
#define IB_UCM_PRES_ALTERNATE 0x08

struct ib_ucm_event_resp {
    __u64 uid;
    __u32 id;
    __u32 event;
    __u32 present;
    __u32 reserved;
    union {
        struct ib_ucm_req_event_resp req_resp;
        struct ib_ucm_rep_event_resp rep_resp;
        struct ib_ucm_rej_event_resp rej_resp;
        struct ib_ucm_mra_event_resp mra_resp;
        struct ib_ucm_lap_event_resp lap_resp;
        struct ib_ucm_apr_event_resp apr_resp;
        struct ib_ucm_sidr_req_event_resp sidr_req_resp;
        struct ib_ucm_sidr_rep_event_resp sidr_rep_resp;
        __u32 send_status;
    } u;
};

#endif

/* What ABI 4 has in place of NOTIFY. */
#define IB_USER_CM_CMD_ESTABLISH IB_USER_CM_CMD_NOTIFY

struct cm_abi_establish {
    __u32 id;
};

#define cm_abi_cmd_hdr ib_ucm_cmd_hdr
#define cm_abi_create_id ib_ucm_create_id
#define cm_abi_create_id_resp ib_ucm_create_id_resp
#define cm_abi_destroy_id ib_ucm_destroy_id
#define cm_abi_destroy_id_resp ib_ucm_destroy_id_resp
#define cm_abi_attr_id ib_ucm_attr_id
#define cm_abi_attr_id_resp ib_ucm_attr_id_resp
#define cm_abi_init_qp_attr ib_ucm_init_qp_attr
#define cm_abi_listen ib_ucm_listen
#define cm_abi_notify ib_ucm_notify
#define cm_abi_private_data ib_ucm_private_data
#define cm_abi_req ib_ucm_req
#define cm_abi_rep ib_ucm_rep
#define cm_abi_info ib_ucm_info
#define cm_abi_mra ib_ucm_mra
#define cm_abi_lap ib_ucm_lap
#define cm_abi_sidr_req ib_ucm_sidr_req
#define cm_abi_sidr_rep ib_ucm_sidr_rep
#define cm_abi_event_get ib_ucm_event_get
#define cm_abi_req_event_resp ib_ucm_req_event_resp
#define cm_abi_rep_event_resp ib_ucm_rep_event_resp
#define cm_abi_rej_event_resp ib_ucm_rej_event_resp
#define cm_abi_mra_event_resp ib_ucm_mra_event_resp
#define cm_abi_lap_event_resp ib_ucm_lap_event_resp
#define cm_abi_apr_event_resp ib_ucm_apr_event_resp
#define cm_abi_sidr_req_event_resp ib_ucm_sidr_req_event_resp
#define cm_abi_sidr_rep_event_resp ib_ucm_sidr_rep_event_resp
#define cm_abi_event_resp ib_ucm_event_resp

#define CM_ABI_PRES_DATA IB_UCM_PRES_DATA
#define CM_ABI_PRES_INFO IB_UCM_PRES_INFO
#define CM_ABI_PRES_PRIMARY IB_UCM_PRES_PRIMARY
#define CM_ABI_PRES_ALTERNATE IB_UCM_PRES_ALTERNATE

#endif
