// The entry points that send a message.
#include <infiniband/cm.h>

#include "libibcm/conversions.hpp"
#include "libibcm/ibcm_entry.hpp"

using namespace hawser;
using namespace hawser::ibcm;

namespace {

// Bytes to send. A null pointer or a length of 0 means none, whatever the other says.
struct Attached {
    Attached(const void* bytes, uint8_t size)
        : address(size != 0 ? ucm::address_of(bytes) : 0), length(bytes != nullptr ? size : 0) {}

    uint64_t address;
    uint8_t length;
};

template <class Command>
int send_private_data(ib_cm_id* id, Attached data) {
    return enter([&] { return execute_for(id, Command{{.data = data.address, .len = data.length}}); }, id);
}

template <class Command>
int send_verdict(ib_cm_id* id, uint32_t status, Attached info, Attached data) {
    const Command command{{.status = status,
                           .info = info.address,
                           .data = data.address,
                           .info_len = info.length,
                           .data_len = data.length}};
    return enter([&] { return execute_for(id, command); }, id);
}

base::Status send_req(ib_cm_id* id, const ib_cm_req_param& param) {
    if (param.primary_path == nullptr) {
        return base::Errno{EINVAL};
    }
    const ib_user_path_rec primary = to_kernel(param.primary_path);
    const ib_user_path_rec alternate = to_kernel(param.alternate_path);
    const Attached data{param.private_data, param.private_data_len};
    const ucm::SendReq command{{
        .qpn = param.qp_num,
        .qp_type = number_of(param.qp_type),
        .psn = param.starting_psn,
        .sid = param.service_id,
        .data = data.address,
        .primary_path = ucm::address_of(&primary),
        .alternate_path = param.alternate_path != nullptr ? ucm::address_of(&alternate) : 0,
        .len = data.length,
        .peer_to_peer = param.peer_to_peer,
        .responder_resources = param.responder_resources,
        .initiator_depth = param.initiator_depth,
        .remote_cm_response_timeout = param.remote_cm_response_timeout,
        .flow_control = param.flow_control,
        .local_cm_response_timeout = param.local_cm_response_timeout,
        .retry_count = param.retry_count,
        .rnr_retry_count = param.rnr_retry_count,
        .max_cm_retries = param.max_cm_retries,
        .srq = param.srq,
    }};
    return execute_for(id, command);
}

base::Status send_rep(ib_cm_id* id, const ib_cm_rep_param& param) {
    const Attached data{param.private_data, param.private_data_len};
    const ucm::SendRep command{{
        .uid = ucm::address_of(static_cast<CommId*>(id)),
        .data = data.address,
        .qpn = param.qp_num,
        .psn = param.starting_psn,
        .len = data.length,
        .responder_resources = param.responder_resources,
        .initiator_depth = param.initiator_depth,
        .target_ack_delay = param.target_ack_delay,
        .failover_accepted = param.failover_accepted,
        .flow_control = param.flow_control,
        .rnr_retry_count = param.rnr_retry_count,
        .srq = param.srq,
    }};
    return execute_for(id, command);
}

base::Status send_sidr_req(ib_cm_id* id, const ib_cm_sidr_req_param& param) {
    if (param.path == nullptr || param.timeout_ms < 0) {
        return base::Errno{EINVAL};
    }
    const ib_user_path_rec path = to_kernel(param.path);
    const Attached data{param.private_data, param.private_data_len};
    const ucm::SendSidrReq command{{
        .timeout = static_cast<uint32_t>(param.timeout_ms),
        .sid = param.service_id,
        .data = data.address,
        .path = ucm::address_of(&path),
        .len = data.length,
        .max_cm_retries = param.max_cm_retries,
    }};
    return execute_for(id, command);
}

base::Status send_sidr_rep(ib_cm_id* id, const ib_cm_sidr_rep_param& param) {
    const Attached info{param.info, param.info_length};
    const Attached data{param.private_data, param.private_data_len};
    const ucm::SendSidrRep command{{
        .qpn = param.qp_num,
        .qkey = param.qkey,
        .status = number_of(param.status),
        .info = info.address,
        .data = data.address,
        .info_len = info.length,
        .data_len = data.length,
    }};
    return execute_for(id, command);
}

}  // namespace

HAWSER_EXPORT int ib_cm_send_req(ib_cm_id* cm_id, ib_cm_req_param* param) {
    return enter([&] { return send_req(cm_id, *param); }, cm_id, param);
}

HAWSER_EXPORT int ib_cm_send_rep(ib_cm_id* cm_id, ib_cm_rep_param* param) {
    return enter([&] { return send_rep(cm_id, *param); }, cm_id, param);
}

HAWSER_EXPORT int ib_cm_send_rtu(ib_cm_id* cm_id, void* private_data, uint8_t private_data_len) {
    return send_private_data<ucm::SendRtu>(cm_id, {private_data, private_data_len});
}

HAWSER_EXPORT int ib_cm_send_dreq(ib_cm_id* cm_id, void* private_data, uint8_t private_data_len) {
    return send_private_data<ucm::SendDreq>(cm_id, {private_data, private_data_len});
}

HAWSER_EXPORT int ib_cm_send_drep(ib_cm_id* cm_id, void* private_data, uint8_t private_data_len) {
    return send_private_data<ucm::SendDrep>(cm_id, {private_data, private_data_len});
}

HAWSER_EXPORT int ib_cm_send_rej(ib_cm_id* cm_id, ib_cm_rej_reason reason, void* ari, uint8_t ari_length,
                                 void* private_data, uint8_t private_data_len) {
    return send_verdict<ucm::SendRej>(cm_id, number_of(reason), {ari, ari_length},
                                      {private_data, private_data_len});
}

HAWSER_EXPORT int ib_cm_send_apr(ib_cm_id* cm_id, ib_cm_apr_status status, void* info, uint8_t info_length,
                                 void* private_data, uint8_t private_data_len) {
    return send_verdict<ucm::SendApr>(cm_id, number_of(status), {info, info_length},
                                      {private_data, private_data_len});
}

HAWSER_EXPORT int ib_cm_send_mra(ib_cm_id* cm_id, uint8_t service_timeout, void* private_data,
                                 uint8_t private_data_len) {
    const Attached data{private_data, private_data_len};
    const ucm::SendMra command{{.data = data.address, .len = data.length, .timeout = service_timeout}};
    return enter([&] { return execute_for(cm_id, command); }, cm_id);
}

HAWSER_EXPORT int ib_cm_send_lap(ib_cm_id* cm_id, ibv_sa_path_rec* alternate_path, void* private_data,
                                 uint8_t private_data_len) {
    const ib_user_path_rec path = to_kernel(alternate_path);
    const Attached data{private_data, private_data_len};
    const ucm::SendLap command{{.path = ucm::address_of(&path), .data = data.address, .len = data.length}};
    return enter([&] { return execute_for(cm_id, command); }, cm_id, alternate_path);
}

HAWSER_EXPORT int ib_cm_send_sidr_req(ib_cm_id* cm_id, ib_cm_sidr_req_param* param) {
    return enter([&] { return send_sidr_req(cm_id, *param); }, cm_id, param);
}

HAWSER_EXPORT int ib_cm_send_sidr_rep(ib_cm_id* cm_id, ib_cm_sidr_rep_param* param) {
    return enter([&] { return send_sidr_rep(cm_id, *param); }, cm_id, param);
}
