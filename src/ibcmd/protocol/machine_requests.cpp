// What the machine does with the messages that make a new id: REQ and SIDR_REQ.
#include <algorithm>

#include "common/base/byte_order.hpp"
#include "ibcmd/protocol/state_machine.hpp"

namespace hawser::ibcmd {
namespace {

std::optional<ibv_qp_type> passive_qp_type(const Req& req) {
    if (req.transport == Transport::rc || req.transport == Transport::uc) {
        return req.transport == Transport::rc ? IBV_QPT_RC : IBV_QPT_UC;
    }
    if (req.transport == Transport::extended && req.extended_transport == extended_transport_xrc) {
        return IBV_QPT_XRC_RECV;
    }
    return std::nullopt;
}

// A RoCE path may have no LIDs.
bool has_alternate(const Req& req, bool infiniband) {
    return req.alternate.sender_lid != 0 || (!infiniband && req.alternate.sender_gid != Gid{});
}

// A REQ from another subnet can't know the LIDs that count here; the packet that brought it does.
Path local_view(const Req& req, WirePath wire, const MadAddress& from, const AdapterPort* port) {
    if (port != nullptr && !port->roce && wire.subnet_local == 0) {
        if (wire.sender_lid == permissive_lid) {
            wire.sender_lid = from.remote_lid;
            wire.sl = from.sl;
        }
        if (wire.receiver_lid == permissive_lid) {
            wire.receiver_lid = port->lid | from.path_bits;
        }
    }
    return from_wire(wire, req.pkey, req.mtu);
}

// On InfiniBand the packet also says whether the way needs a GRH, and gives a LID that was left out.
Path primary_view(const Req& req, const MadAddress& from, const AdapterPort* port) {
    WirePath wire = req.primary;
    if (port != nullptr && !port->roce) {
        wire.hop_limit = from.global ? from.hop_limit : 0;
        if (wire.sender_lid == 0 || (wire.sender_lid == permissive_lid && wire.subnet_local != 0)) {
            wire.sender_lid = from.remote_lid;
        }
    }
    return local_view(req, wire, from, port);
}

void take_terms(const Req& req, Agreement& terms) {
    terms.pkey = req.pkey;
    terms.mtu = req.mtu;
    terms.sq_psn = req.psn;
    terms.responder_resources = req.initiator_depth;
    terms.initiator_depth = req.responder_resources;
    terms.retry_count = req.retry_count;
    terms.rnr_retry_count = req.rnr_retry_count;
    terms.resend_interval = duration_of(req.sender_cm_timeout);
    terms.max_cm_retries = req.max_cm_retries;
}

void describe(const Req& req, ib_ucm_req_event_resp& event) {
    event.remote_ca_guid = base::big_endian(req.ca_guid);
    event.remote_qkey = req.qkey;
    event.remote_qpn = req.qpn;
    event.starting_psn = req.psn;
    event.responder_resources = req.initiator_depth;
    event.initiator_depth = req.responder_resources;
    event.local_cm_response_timeout = req.receiver_cm_timeout;
    event.flow_control = req.flow_control;
    event.remote_cm_response_timeout = req.sender_cm_timeout;
    event.retry_count = req.retry_count;
    event.rnr_retry_count = req.rnr_retry_count;
    event.srq = req.srq;
}

}  // namespace

void StateMachine::on(const Req& req, Arrival arrival) {
    if (const IdState* original = find(by_remote_id_, {req.ca_guid, req.sender})) {
        if (original->in(IB_CM_MRA_REQ_SENT)) {
            repeat(*original, arrival, *original->answer);
        }
        return;
    }
    const Handle listener = listeners_.find(req.service_id);
    const std::optional<ibv_qp_type> qp_type = passive_qp_type(req);
    if (end_stale_connection({req.ca_guid, req.qpn})) {
        reject_req(req, arrival, IB_CM_REJ_STALE_CONN);
    } else if (listener == 0) {
        reject_req(req, arrival, IB_CM_REJ_INVALID_SERVICE_ID);
    } else if (!qp_type) {
        reject_req(req, arrival, IB_CM_REJ_INVALID_TRANSPORT_TYPE);
    } else if (req.mtu < IBV_MTU_256 || req.mtu > IBV_MTU_4096) {
        reject_req(req, arrival, IB_CM_REJ_INVALID_MTU);
    } else {
        admit(req, arrival, listener, *qp_type);
    }
}

void StateMachine::reject_req(const Req& req, Arrival arrival, uint16_t reason) {
    Rej rej{.receiver = req.sender, .subject = Subject::req, .reason = reason};
    const AdapterPort* port = adapter_.port(arrival.from.port);
    const bool about_gid = reason == IB_CM_REJ_INVALID_GID || reason == IB_CM_REJ_INVALID_ALT_GID;
    if (about_gid && port != nullptr && !port->gids.empty()) {
        rej.info.length = sizeof(Gid);
        std::copy_n(port->gids.front().gid.begin(), sizeof(Gid), rej.info.bytes.begin());
    }
    reply(arrival, rej);
}

void StateMachine::admit(const Req& req, Arrival arrival, Handle listener, ibv_qp_type qp_type) {
    const AdapterPort* port = adapter_.port(arrival.from.port);
    const bool two_paths = has_alternate(req, adapter_.is_infiniband(arrival.from.port));
    const Path primary = primary_view(req, arrival.from, port);
    const Path other = two_paths ? local_view(req, req.alternate, arrival.from, port) : Path{};
    const std::optional<QpRoute> route = adapter_.route(primary, &arrival.from);
    const std::optional<QpRoute> alternate = adapter_.route(other, &arrival.from);
    if (!route || (two_paths && !alternate)) {
        reject_req(req, arrival, route ? IB_CM_REJ_INVALID_ALT_GID : IB_CM_REJ_INVALID_GID);
        return;
    }

    IdState& id = at(create(at(listener).owner));
    begin_exchange(id, *route, req.service_id);
    follow_peer(id, arrival.from);
    id.state = IB_CM_REQ_RCVD;
    id.terms.transaction = arrival.message.transaction;
    id.terms.alternate = alternate;
    id.terms.qp_type = qp_type;
    take_terms(req, id.terms);
    remember_peer(id, req.ca_guid, req.sender, req.qpn);

    Notice& notice = report(id, arrival);
    notice.listener = listener;
    notice.reply.present |= IB_UCM_PRES_PRIMARY | (alternate ? IB_UCM_PRES_ALTERNATE : 0);
    notice.reply.u.req_resp = {
        .primary_path = primary, .alternate_path = other, .qp_type = qp_type, .port = route->address.port};
    describe(req, notice.reply.u.req_resp);
}

// A QP can't be in two connections, so the peer has forgotten the one that we still hold.
bool StateMachine::end_stale_connection(PeerKey qp) {
    IdState* stale = find(by_remote_qp_, qp);
    if (stale != nullptr && stale->in(IB_CM_ESTABLISHED)) {
        send_dreq(*stale, {});
    }
    return stale != nullptr;
}

void StateMachine::on(const SidrReq& req, Arrival arrival) {
    const MadAddress& from = arrival.from;
    const Handle listener = listeners_.find(req.service_id);
    const SidrOrigin origin{from.port, from.remote_lid, from.remote_gid, req.request};
    if (sidr_origins_.contains(origin)) {
        return;
    }
    if (listener == 0) {
        reply(arrival,
              SidrRep{.request = req.request, .status = IB_SIDR_UNSUPPORTED, .service_id = req.service_id});
        return;
    }
    IdState& id = at(create(at(listener).owner));
    begin_exchange(id, {from}, req.service_id);
    id.state = IB_CM_SIDR_REQ_RCVD;
    id.terms.transaction = arrival.message.transaction;
    id.terms.remote_id = req.request;
    id.sidr_origin = origin;
    sidr_origins_.insert(origin);

    Notice& notice = report(id, arrival);
    notice.listener = listener;
    notice.reply.u.sidr_req_resp = {req.pkey, from.port};
}

}  // namespace hawser::ibcmd
