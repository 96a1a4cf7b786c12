#include "libibcm/ucm_event.hpp"

#include <algorithm>
#include <bit>
#include <iterator>

#include "libibcm/conversions.hpp"

namespace hawser::ibcm {

const char* event_name(unsigned type) {
    static constexpr const char* names[] = {
        "REQ_ERROR",        "REQ_RECEIVED",      "REP_ERROR",        "REP_RECEIVED",  "RTU_RECEIVED",
        "USER_ESTABLISHED", "DREQ_ERROR",        "DREQ_RECEIVED",    "DREP_RECEIVED", "TIMEWAIT_EXIT",
        "MRA_RECEIVED",     "REJ_RECEIVED",      "LAP_ERROR",        "LAP_RECEIVED",  "APR_RECEIVED",
        "SIDR_REQ_ERROR",   "SIDR_REQ_RECEIVED", "SIDR_REP_RECEIVED"};
    return type < std::size(names) ? names[type] : "unknown";
}

UcmEvent::UcmEvent() : ib_cm_event{} {}

kernel::ucm::GetEvent UcmEvent::command() {
    return {{.data = kernel::ucm::address_of(data_),
             .info = kernel::ucm::address_of(info_),
             .data_len = sizeof data_,
             .info_len = sizeof info_}};
}

void UcmEvent::deliver(const ib_ucm_event_resp& reply, ib_cm_id& subject, std::shared_ptr<CommId> counted) {
    counted_ = std::move(counted);
    type_ = reply.event;
    ++counted_->events_delivered;
    counted_->events.handed_out(type_);

    cm_id = &subject;
    set_number(event, type_);
    private_data = (reply.present & IB_UCM_PRES_DATA) != 0 ? data_ : nullptr;
    if ((reply.present & kernel::ucm::details_present) != 0) {
        details_ = std::bit_cast<kernel::ucm::EventDetails>(reply.reserved);
    }
    read_parameters(reply);
}

// In a forked child nobody waits for the count, and its lock may have been held at the fork.
void UcmEvent::acknowledge() {
    if (::getpid() == process_) {
        counted_->events.acknowledge(type_);
    }
}

void UcmEvent::read_parameters(const ib_ucm_event_resp& reply) {
    const auto& from = reply.u;
    switch (reply.event) {
        case IB_CM_REQ_RECEIVED:
            read_req(from.req_resp, reply.present);
            break;
        case IB_CM_REP_RECEIVED:
            read_rep(from.rep_resp);
            break;
        case IB_CM_MRA_RECEIVED:
            param.mra_rcvd = {from.mra_resp.timeout};
            break;
        case IB_CM_REJ_RECEIVED:
            set_number(param.rej_rcvd.reason, from.rej_resp.reason);
            point_at_info(reply.present, param.rej_rcvd.ari, param.rej_rcvd.ari_length);
            break;
        case IB_CM_LAP_RECEIVED:
            ibv_copy_path_rec_from_kern(&alternate_path_, &from.lap_resp.path);
            param.lap_rcvd = {&alternate_path_};
            break;
        case IB_CM_APR_RECEIVED:
            set_number(param.apr_rcvd.ap_status, from.apr_resp.status);
            point_at_info(reply.present, param.apr_rcvd.apr_info, param.apr_rcvd.info_len);
            break;
        case IB_CM_SIDR_REQ_RECEIVED:
            param.sidr_req_rcvd = {counted_.get(), from.sidr_req_resp.port, from.sidr_req_resp.pkey};
            break;
        case IB_CM_SIDR_REP_RECEIVED:
            param.sidr_rep_rcvd = {.qkey = from.sidr_rep_resp.qkey, .qpn = from.sidr_rep_resp.qpn};
            set_number(param.sidr_rep_rcvd.status, from.sidr_rep_resp.status);
            point_at_info(reply.present, param.sidr_rep_rcvd.info, param.sidr_rep_rcvd.info_len);
            break;
        default:
            set_number(param.send_status, from.send_status);
    }
}

void UcmEvent::read_req(const ib_ucm_req_event_resp& from, uint32_t present) {
    ib_cm_req_event_param& to = param.req_rcvd;
    to.listen_id = counted_.get();
    to.port = from.port;
    if ((present & IB_UCM_PRES_PRIMARY) != 0) {
        to.primary_path = &primary_path_;
        ibv_copy_path_rec_from_kern(&primary_path_, &from.primary_path);
    }
    if ((present & IB_UCM_PRES_ALTERNATE) != 0) {
        to.alternate_path = &alternate_path_;
        ibv_copy_path_rec_from_kern(&alternate_path_, &from.alternate_path);
    }
    to.remote_ca_guid = from.remote_ca_guid;
    to.remote_qkey = from.remote_qkey;
    to.remote_qpn = from.remote_qpn;
    set_number(to.qp_type, from.qp_type);
    to.starting_psn = from.starting_psn;
    to.responder_resources = from.responder_resources;
    to.initiator_depth = from.initiator_depth;
    to.local_cm_response_timeout = from.local_cm_response_timeout & 31U;
    to.flow_control = from.flow_control & 1U;
    to.remote_cm_response_timeout = from.remote_cm_response_timeout & 31U;
    to.retry_count = from.retry_count & 7U;
    to.rnr_retry_count = from.rnr_retry_count & 7U;
    to.srq = from.srq & 1U;
}

void UcmEvent::read_rep(const ib_ucm_rep_event_resp& from) {
    ib_cm_rep_event_param& to = param.rep_rcvd;
    to.remote_ca_guid = from.remote_ca_guid;
    to.remote_qkey = from.remote_qkey;
    to.remote_qpn = from.remote_qpn;
    to.starting_psn = from.starting_psn;
    to.responder_resources = from.responder_resources;
    to.initiator_depth = from.initiator_depth;
    to.target_ack_delay = from.target_ack_delay & 31U;
    to.failover_accepted = from.failover_accepted & 3U;
    to.flow_control = from.flow_control & 1U;
    to.rnr_retry_count = from.rnr_retry_count & 7U;
    to.srq = from.srq & 1U;
}

// The kernel doesn't say how much it wrote, so there the length is the whole field's, padded with zeros.
void UcmEvent::point_at_info(uint32_t present, void*& info, uint8_t& length) {
    constexpr uint8_t whole_field = IB_CM_REJ_ARI_LENGTH;
    if ((present & IB_UCM_PRES_INFO) != 0) {
        info = info_;
        length = details_ ? std::min(details_->info_length, whole_field) : whole_field;
    }
}

}  // namespace hawser::ibcm
