/* SPDX-License-Identifier: MIT */
/* The InfiniBand communication manager, message by message. See ib_cm(7). */
#ifndef CM_H
#define CM_H

#include <endian.h>
#include <infiniband/sa.h>
#include <infiniband/verbs.h>
#include <linux/types.h>

#ifdef __cplusplus
extern "C" {
#endif

enum ib_cm_event_type {
    IB_CM_REQ_ERROR,
    IB_CM_REQ_RECEIVED,
    IB_CM_REP_ERROR,
    IB_CM_REP_RECEIVED,
    IB_CM_RTU_RECEIVED,
    IB_CM_USER_ESTABLISHED,
    IB_CM_DREQ_ERROR,
    IB_CM_DREQ_RECEIVED,
    IB_CM_DREP_RECEIVED,
    IB_CM_TIMEWAIT_EXIT,
    IB_CM_MRA_RECEIVED,
    IB_CM_REJ_RECEIVED,
    IB_CM_LAP_ERROR,
    IB_CM_LAP_RECEIVED,
    IB_CM_APR_RECEIVED,
    IB_CM_SIDR_REQ_ERROR,
    IB_CM_SIDR_REQ_RECEIVED,
    IB_CM_SIDR_REP_RECEIVED
};

/* The most that each message carries, in bytes. */
enum ib_cm_data_size {
    IB_CM_REQ_PRIVATE_DATA_SIZE = 92,
    IB_CM_MRA_PRIVATE_DATA_SIZE = 222,
    IB_CM_REJ_PRIVATE_DATA_SIZE = 148,
    IB_CM_REP_PRIVATE_DATA_SIZE = 196,
    IB_CM_RTU_PRIVATE_DATA_SIZE = 224,
    IB_CM_DREQ_PRIVATE_DATA_SIZE = 220,
    IB_CM_DREP_PRIVATE_DATA_SIZE = 224,
    IB_CM_REJ_ARI_LENGTH = 72,
    IB_CM_LAP_PRIVATE_DATA_SIZE = 168,
    IB_CM_APR_PRIVATE_DATA_SIZE = 148,
    IB_CM_APR_INFO_LENGTH = 72,
    IB_CM_SIDR_REQ_PRIVATE_DATA_SIZE = 216,
    IB_CM_SIDR_REP_PRIVATE_DATA_SIZE = 136,
    IB_CM_SIDR_REP_INFO_LENGTH = 72
};

enum ib_cm_rej_reason {
    IB_CM_REJ_NO_QP = 1,
    IB_CM_REJ_NO_EEC = 2,
    IB_CM_REJ_NO_RESOURCES = 3,
    IB_CM_REJ_TIMEOUT = 4,
    IB_CM_REJ_UNSUPPORTED = 5,
    IB_CM_REJ_INVALID_COMM_ID = 6,
    IB_CM_REJ_INVALID_COMM_INSTANCE = 7,
    IB_CM_REJ_INVALID_SERVICE_ID = 8,
    IB_CM_REJ_INVALID_TRANSPORT_TYPE = 9,
    IB_CM_REJ_STALE_CONN = 10,
    IB_CM_REJ_RDC_NOT_EXIST = 11,
    IB_CM_REJ_INVALID_GID = 12,
    IB_CM_REJ_INVALID_LID = 13,
    IB_CM_REJ_INVALID_SL = 14,
    IB_CM_REJ_INVALID_TRAFFIC_CLASS = 15,
    IB_CM_REJ_INVALID_HOP_LIMIT = 16,
    IB_CM_REJ_INVALID_PACKET_RATE = 17,
    IB_CM_REJ_INVALID_ALT_GID = 18,
    IB_CM_REJ_INVALID_ALT_LID = 19,
    IB_CM_REJ_INVALID_ALT_SL = 20,
    IB_CM_REJ_INVALID_ALT_TRAFFIC_CLASS = 21,
    IB_CM_REJ_INVALID_ALT_HOP_LIMIT = 22,
    IB_CM_REJ_INVALID_ALT_PACKET_RATE = 23,
    IB_CM_REJ_PORT_CM_REDIRECT = 24,
    IB_CM_REJ_PORT_REDIRECT = 25,
    IB_CM_REJ_INVALID_MTU = 26,
    IB_CM_REJ_INSUFFICIENT_RESP_RESOURCES = 27,
    IB_CM_REJ_CONSUMER_DEFINED = 28,
    IB_CM_REJ_INVALID_RNR_RETRY = 29,
    IB_CM_REJ_DUPLICATE_LOCAL_COMM_ID = 30,
    IB_CM_REJ_INVALID_CLASS_VERSION = 31,
    IB_CM_REJ_INVALID_FLOW_LABEL = 32,
    IB_CM_REJ_INVALID_ALT_FLOW_LABEL = 33
};

enum ib_cm_apr_status {
    IB_CM_APR_SUCCESS,
    IB_CM_APR_INVALID_COMM_ID,
    IB_CM_APR_UNSUPPORTED,
    IB_CM_APR_REJECT,
    IB_CM_APR_REDIRECT,
    IB_CM_APR_IS_CURRENT,
    IB_CM_APR_INVALID_QPN_EECN,
    IB_CM_APR_INVALID_LID,
    IB_CM_APR_INVALID_GID,
    IB_CM_APR_INVALID_FLOW_LABEL,
    IB_CM_APR_INVALID_TCLASS,
    IB_CM_APR_INVALID_HOP_LIMIT,
    IB_CM_APR_INVALID_PACKET_RATE,
    IB_CM_APR_INVALID_SL
};

enum ib_cm_sidr_status {
    IB_SIDR_SUCCESS,
    IB_SIDR_UNSUPPORTED,
    IB_SIDR_REJECT,
    IB_SIDR_NO_QP,
    IB_SIDR_REDIRECT,
    IB_SIDR_UNSUPPORTED_VERSION
};

enum ib_cm_state {
    IB_CM_IDLE,
    IB_CM_LISTEN,
    IB_CM_REQ_SENT,
    IB_CM_REQ_RCVD,
    IB_CM_MRA_REQ_SENT,
    IB_CM_MRA_REQ_RCVD,
    IB_CM_REP_SENT,
    IB_CM_REP_RCVD,
    IB_CM_MRA_REP_SENT,
    IB_CM_MRA_REP_RCVD,
    IB_CM_ESTABLISHED,
    IB_CM_DREQ_SENT,
    IB_CM_DREQ_RCVD,
    IB_CM_TIMEWAIT,
    IB_CM_SIDR_REQ_SENT,
    IB_CM_SIDR_REQ_RCVD
};

enum ib_cm_lap_state {
    IB_CM_LAP_IDLE,
    IB_CM_LAP_SENT,
    IB_CM_LAP_RCVD,
    IB_CM_MRA_LAP_SENT,
    IB_CM_MRA_LAP_RCVD
};

/* Listening on IB_CM_ASSIGN_SERVICE_ID picks a free service id. Both are in network order. */
#define IB_CM_ASSIGN_SERVICE_ID_MASK htobe64(0xFF00000000000000ULL)
#define IB_CM_ASSIGN_SERVICE_ID htobe64(0x0200000000000000ULL)

struct ib_cm_device {
    struct ibv_context* device_context;
    int fd; /* readable while an event waits */
};

struct ib_cm_id {
    void* context;
    struct ib_cm_device* device;
    uint32_t handle;
};

/* Events describe paths, depths and time-outs as the receiver sees them. */
struct ib_cm_req_event_param {
    struct ib_cm_id* listen_id;
    uint8_t port;
    struct ibv_sa_path_rec* primary_path;
    struct ibv_sa_path_rec* alternate_path;
    __be64 remote_ca_guid;
    uint32_t remote_qkey;
    uint32_t remote_qpn;
    enum ibv_qp_type qp_type;
    uint32_t starting_psn;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    unsigned int local_cm_response_timeout : 5;
    unsigned int flow_control : 1;
    unsigned int remote_cm_response_timeout : 5;
    unsigned int retry_count : 3;
    unsigned int rnr_retry_count : 3;
    unsigned int srq : 1;
};

struct ib_cm_rep_event_param {
    __be64 remote_ca_guid;
    uint32_t remote_qkey;
    uint32_t remote_qpn;
    uint32_t starting_psn;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    unsigned int target_ack_delay : 5;
    unsigned int failover_accepted : 2;
    unsigned int flow_control : 1;
    unsigned int rnr_retry_count : 3;
    unsigned int srq : 1;
};

struct ib_cm_rej_event_param {
    enum ib_cm_rej_reason reason;
    void* ari;
    uint8_t ari_length;
};

struct ib_cm_mra_event_param {
    uint8_t service_timeout;
};

struct ib_cm_lap_event_param {
    struct ibv_sa_path_rec* alternate_path;
};

struct ib_cm_apr_event_param {
    enum ib_cm_apr_status ap_status;
    void* apr_info;
    uint8_t info_len;
};

struct ib_cm_sidr_req_event_param {
    struct ib_cm_id* listen_id;
    uint8_t port;
    uint16_t pkey;
};

struct ib_cm_sidr_rep_event_param {
    enum ib_cm_sidr_status status;
    uint32_t qkey;
    uint32_t qpn;
    void* info;
    uint8_t info_len;
};

/* The event and all that it points to, ids apart, live until ib_cm_ack_event. */
struct ib_cm_event {
    struct ib_cm_id* cm_id;
    enum ib_cm_event_type event;
    union {
        struct ib_cm_req_event_param req_rcvd;
        struct ib_cm_rep_event_param rep_rcvd;
        struct ib_cm_rej_event_param rej_rcvd;
        struct ib_cm_mra_event_param mra_rcvd;
        struct ib_cm_lap_event_param lap_rcvd;
        struct ib_cm_apr_event_param apr_rcvd;
        struct ib_cm_sidr_req_event_param sidr_req_rcvd;
        struct ib_cm_sidr_rep_event_param sidr_rep_rcvd;
        enum ibv_wc_status send_status;
    } param;
    void* private_data; /* the message's whole field, or NULL if the event has no message */
};

struct ib_cm_attr_param {
    __be64 service_id;
    __be64 service_mask;
    __be32 local_id;
    __be32 remote_id;
};

struct ib_cm_req_param {
    struct ibv_sa_path_rec* primary_path;
    struct ibv_sa_path_rec* alternate_path;
    __be64 service_id;
    uint32_t qp_num;
    enum ibv_qp_type qp_type;
    uint32_t starting_psn;
    void* private_data;
    uint8_t private_data_len;
    uint8_t peer_to_peer;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    uint8_t remote_cm_response_timeout;
    uint8_t flow_control;
    uint8_t local_cm_response_timeout;
    uint8_t retry_count;
    uint8_t rnr_retry_count;
    uint8_t max_cm_retries;
    uint8_t srq;
};

struct ib_cm_rep_param {
    uint32_t qp_num;
    uint32_t starting_psn;
    void* private_data;
    uint8_t private_data_len;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    uint8_t target_ack_delay;
    uint8_t failover_accepted;
    uint8_t flow_control;
    uint8_t rnr_retry_count;
    uint8_t srq;
};

struct ib_cm_sidr_req_param {
    struct ibv_sa_path_rec* path;
    __be64 service_id;
    int timeout_ms;
    void* private_data;
    uint8_t private_data_len;
    uint8_t max_cm_retries;
};

struct ib_cm_sidr_rep_param {
    uint32_t qp_num;
    uint32_t qkey;
    enum ib_cm_sidr_status status;
    void* info;
    uint8_t info_length;
    void* private_data;
    uint8_t private_data_len;
};

/* Functions that return int give 0, or -1 with errno. */
struct ib_cm_device* ib_cm_open_device(struct ibv_context* device_context);
void ib_cm_close_device(struct ib_cm_device* device);

int ib_cm_get_event(struct ib_cm_device* device, struct ib_cm_event** event);
int ib_cm_ack_event(struct ib_cm_event* event);

int ib_cm_create_id(struct ib_cm_device* device, struct ib_cm_id** cm_id, void* context);
int ib_cm_destroy_id(struct ib_cm_id* cm_id);
int ib_cm_attr_id(struct ib_cm_id* cm_id, struct ib_cm_attr_param* param);
int ib_cm_listen(struct ib_cm_id* cm_id, __be64 service_id, __be64 service_mask);
int ib_cm_notify(struct ib_cm_id* cm_id, enum ibv_event_type event);
int ib_cm_init_qp_attr(struct ib_cm_id* cm_id, struct ibv_qp_attr* qp_attr, int* qp_attr_mask);

int ib_cm_send_req(struct ib_cm_id* cm_id, struct ib_cm_req_param* param);
int ib_cm_send_rep(struct ib_cm_id* cm_id, struct ib_cm_rep_param* param);
int ib_cm_send_rtu(struct ib_cm_id* cm_id, void* private_data, uint8_t private_data_len);
int ib_cm_send_dreq(struct ib_cm_id* cm_id, void* private_data, uint8_t private_data_len);
int ib_cm_send_drep(struct ib_cm_id* cm_id, void* private_data, uint8_t private_data_len);
int ib_cm_send_rej(struct ib_cm_id* cm_id, enum ib_cm_rej_reason reason, void* ari, uint8_t ari_length,
                   void* private_data, uint8_t private_data_len);
int ib_cm_send_mra(struct ib_cm_id* cm_id, uint8_t service_timeout, void* private_data,
                   uint8_t private_data_len);
int ib_cm_send_lap(struct ib_cm_id* cm_id, struct ibv_sa_path_rec* alternate_path, void* private_data,
                   uint8_t private_data_len);
int ib_cm_send_apr(struct ib_cm_id* cm_id, enum ib_cm_apr_status status, void* info, uint8_t info_length,
                   void* private_data, uint8_t private_data_len);
int ib_cm_send_sidr_req(struct ib_cm_id* cm_id, struct ib_cm_sidr_req_param* param);
int ib_cm_send_sidr_rep(struct ib_cm_id* cm_id, struct ib_cm_sidr_rep_param* param);

/* Since IBCM_1.1. */
int ib_cm_get_event_timed(struct ib_cm_device* device, int timeout_ms, struct ib_cm_event** event);
int ib_cm_query_state(struct ib_cm_id* cm_id, enum ib_cm_state* state, enum ib_cm_lap_state* lap_state);
int ib_cm_event_state(struct ib_cm_event* event, enum ib_cm_state* state, enum ib_cm_lap_state* lap_state);

#ifdef __cplusplus
}
#endif

#endif
