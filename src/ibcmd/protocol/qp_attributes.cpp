#include "ibcmd/protocol/qp_attributes.hpp"

#include <algorithm>

namespace hawser::ibcmd {
namespace {

ib_uverbs_ah_attr address_vector(const QpRoute& route) {
    const MadAddress& address = route.address;
    ib_uverbs_ah_attr vector{};
    std::copy(address.remote_gid.begin(), address.remote_gid.end(), vector.grh.dgid);
    vector.grh.flow_label = address.flow_label;
    vector.grh.sgid_index = address.gid_index;
    vector.grh.hop_limit = address.hop_limit;
    vector.grh.traffic_class = address.traffic_class;
    vector.dlid = address.remote_lid;
    vector.sl = address.sl;
    vector.src_path_bits = address.path_bits;
    vector.static_rate = route.rate;
    vector.is_global = address.global ? 1 : 0;
    vector.port_num = address.port;
    return vector;
}

// Linux refuses to load an alternate path into a RoCE QP, and RoCE routes have no LID.
bool can_migrate(const Agreement& terms) {
    return terms.alternate && terms.alternate->address.remote_lid != 0;
}

void add_alternate_path(const QpRoute& alternate, ib_uverbs_qp_attr& attr) {
    attr.qp_attr_mask |= IBV_QP_ALT_PATH;
    attr.alt_ah_attr = address_vector(alternate);
    attr.alt_port_num = alternate.address.port;
    attr.alt_pkey_index = alternate.address.pkey_index;
    attr.alt_timeout = alternate.timeout;
}

void add_rearm(ib_uverbs_qp_attr& attr) {
    attr.qp_attr_mask |= IBV_QP_PATH_MIG_STATE;
    attr.path_mig_state = IBV_MIG_REARM;
}

void fill_for_init(const Agreement& terms, ib_uverbs_qp_attr& attr) {
    attr.qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    attr.pkey_index = terms.route.address.pkey_index;
    attr.port_num = terms.route.address.port;
    attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (terms.responder_resources > 0) {
        attr.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    }
}

void fill_for_rtr(const Agreement& terms, ib_uverbs_qp_attr& attr) {
    attr.qp_attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    attr.ah_attr = address_vector(terms.route);
    attr.path_mtu = terms.mtu;
    attr.dest_qp_num = terms.remote_qpn;
    attr.rq_psn = terms.rq_psn;
    if (terms.qp_type == IBV_QPT_RC || terms.qp_type == IBV_QPT_XRC_RECV) {
        attr.qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        attr.max_dest_rd_atomic = terms.responder_resources;
    }
    if (can_migrate(terms)) {
        add_alternate_path(*terms.alternate, attr);
    }
}

void fill_for_rts(const Agreement& terms, ib_uverbs_qp_attr& attr) {
    attr.qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN;
    attr.sq_psn = terms.sq_psn;
    if (terms.qp_type == IBV_QPT_RC || terms.qp_type == IBV_QPT_XRC_SEND) {
        attr.qp_attr_mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        attr.retry_cnt = terms.retry_count;
        attr.rnr_retry = terms.rnr_retry_count;
        attr.max_rd_atomic = terms.initiator_depth;
    }
    if (terms.qp_type != IBV_QPT_UC) {
        attr.qp_attr_mask |= IBV_QP_TIMEOUT;
        attr.timeout = terms.route.timeout;
    }
    if (can_migrate(terms)) {
        add_rearm(attr);
    }
}

}  // namespace

base::Result<ib_uverbs_qp_attr> qp_attributes(const IdState& connection, uint32_t target) {
    const Agreement& terms = connection.terms;
    const bool knows_peer = connection.owes_rep() || connection.awaits_rtu() || connection.owes_rtu() ||
                            connection.in(IB_CM_ESTABLISHED);
    const std::optional<QpRoute>& to_load =
        terms.paths_changed && !terms.proposed ? terms.alternate : terms.proposed;
    ib_uverbs_qp_attr attr{};
    attr.qp_state = target;
    if (target == IBV_QPS_INIT && (knows_peer || connection.awaits_rep())) {
        fill_for_init(terms, attr);
    } else if (target == IBV_QPS_RTR && knows_peer) {
        fill_for_rtr(terms, attr);
    } else if (target == IBV_QPS_RTS && knows_peer && to_load) {
        add_alternate_path(*to_load, attr);
        add_rearm(attr);
    } else if (target == IBV_QPS_RTS && knows_peer) {
        fill_for_rts(terms, attr);
    } else {
        return base::Errno{EINVAL};
    }
    return attr;
}

}  // namespace hawser::ibcmd
