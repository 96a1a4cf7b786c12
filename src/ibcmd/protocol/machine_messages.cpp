// What the machine does with messages for an id that exists. Those that fit no id or state are dropped.
#include "common/base/byte_order.hpp"
#include "ibcmd/protocol/state_machine.hpp"

namespace hawser::ibcmd {
namespace {

void take_terms(const Rep& rep, Agreement& terms) {
    terms.sq_psn = rep.psn;
    terms.responder_resources = rep.initiator_depth;
    terms.initiator_depth = rep.responder_resources;
    terms.rnr_retry_count = rep.rnr_retry_count;
    terms.target_ack_delay = rep.target_ack_delay;
    terms.route.timeout = ack_timeout(rep.target_ack_delay, terms.route.timeout - 1U);
    if (terms.alternate) {
        terms.alternate->timeout = ack_timeout(rep.target_ack_delay, terms.alternate->timeout - 1U);
    }
}

}  // namespace

void StateMachine::receive(const MadAddress& from, const CmMessage& message) {
    std::visit([&](const auto& body) { on(body, {from, message}); }, message.body);
}

void StateMachine::on(const Rep& rep, Arrival arrival) {
    IdState* id = find(rep.receiver, 0);
    if (id == nullptr || !id->awaits_rep()) {
        on_repeated_rep(rep, arrival);
        return;
    }
    if (by_remote_id_.contains({rep.ca_guid, rep.sender})) {
        return;
    }
    const uint32_t qpn = id->terms.qp_type == IBV_QPT_XRC_SEND ? rep.eecn : rep.qpn;
    if (end_stale_connection({rep.ca_guid, qpn})) {
        reply(arrival, Rej{{}, rep.receiver, rep.sender, Subject::rep, IB_CM_REJ_STALE_CONN});
        return;
    }
    enter(*id, IB_CM_REP_RCVD);
    remember_peer(*id, rep.ca_guid, rep.sender, qpn);
    take_terms(rep, id->terms);
    report(*id, arrival).reply.u.rep_resp = {
        .remote_ca_guid = base::big_endian(rep.ca_guid),
        .remote_qkey = rep.qkey,
        .remote_qpn = qpn,
        .starting_psn = rep.psn,
        .responder_resources = rep.initiator_depth,
        .initiator_depth = rep.responder_resources,
        .target_ack_delay = rep.target_ack_delay,
        .failover_accepted = rep.failover,
        .flow_control = rep.flow_control,
        .rnr_retry_count = rep.rnr_retry_count,
        .srq = rep.srq,
    };
}

void StateMachine::on_repeated_rep(const Rep& rep, Arrival arrival) {
    const IdState* id = find(rep.receiver, rep.sender);
    if (id != nullptr && id->in(IB_CM_ESTABLISHED) && id->terms.rtu) {
        repeat(*id, arrival, *id->terms.rtu);
    } else if (id != nullptr && id->in(IB_CM_MRA_REP_SENT)) {
        repeat(*id, arrival, *id->answer);
    }
}

void StateMachine::on(const Rtu& rtu, Arrival arrival) {
    IdState* id = find(rtu.receiver, rtu.sender);
    if (id != nullptr && id->awaits_rtu()) {
        enter(*id, IB_CM_ESTABLISHED);
        report(*id, arrival);
    }
}

void StateMachine::on(const Mra& mra, Arrival arrival) {
    IdState* id = find(mra.receiver, mra.subject == Subject::req ? 0 : mra.sender);
    if (id == nullptr) {
        return;
    }
    if (mra.subject == Subject::req && id->in(IB_CM_REQ_SENT)) {
        id->state = IB_CM_MRA_REQ_RCVD;
    } else if (mra.subject == Subject::rep && id->in(IB_CM_REP_SENT)) {
        id->state = IB_CM_MRA_REP_RCVD;
    } else if (mra.subject == Subject::other && id->lap_state == IB_CM_LAP_SENT) {
        id->lap_state = IB_CM_MRA_LAP_RCVD;
    } else {
        return;
    }
    id->unanswered->interval = duration_of(mra.service_timeout) + duration_of(id->terms.route.timeout);
    set_timer(*id, id->unanswered->interval);
    report(*id, arrival).reply.u.mra_resp = {mra.service_timeout};
}

IdState* StateMachine::rejected_by(const Rej& rej) {
    // A sender that gave up waiting may not know our comm id, so it names itself.
    if (rej.reason == IB_CM_REJ_TIMEOUT && rej.info.length >= sizeof(uint64_t)) {
        const auto guid = base::load_big_endian<uint64_t>(rej.info.bytes.data());
        if (IdState* id = find(by_remote_id_, {guid, rej.sender})) {
            return id;
        }
    }
    return find(rej.receiver, rej.subject == Subject::req ? 0 : rej.sender);
}

void StateMachine::on(const Rej& rej, Arrival arrival) {
    IdState* id = rejected_by(rej);
    if (id == nullptr) {
        return;
    }
    const bool connecting = id->awaits_rep() || id->owes_rep() || id->awaits_rtu();
    const bool unconfirmed = id->lap_state == IB_CM_LAP_IDLE && !id->terms.paths_changed;
    const bool refutable = id->in(IB_CM_ESTABLISHED) && (unconfirmed || id->lap_state == IB_CM_LAP_SENT);
    if (connecting && rej.reason != IB_CM_REJ_STALE_CONN) {
        enter_idle(*id);
    } else if (connecting || refutable || id->owes_rtu() || id->in(IB_CM_DREQ_SENT)) {
        enter_timewait(*id);
    } else {
        return;
    }
    report(*id, arrival, rej.info).reply.u.rej_resp = {rej.reason};
}

void StateMachine::on(const Dreq& dreq, Arrival arrival) {
    IdState* id = find(dreq.receiver, dreq.sender);
    if (id != nullptr && id->terms.local_qpn != dreq.receiver_qpn) {
        return;
    }
    if (id != nullptr && id->in(IB_CM_TIMEWAIT) && id->answer) {
        repeat(*id, arrival, *id->answer);
    } else if (id == nullptr || id->orphan || id->in(IB_CM_TIMEWAIT, IB_CM_IDLE)) {
        reply(arrival, Drep{{}, dreq.receiver, dreq.sender});
    } else if (id->awaits_rtu() || id->in(IB_CM_ESTABLISHED, IB_CM_DREQ_SENT)) {
        enter(*id, IB_CM_DREQ_RCVD);
        follow_peer(*id, arrival.from);
        id->terms.transaction = arrival.message.transaction;
        report(*id, arrival);
    }
}

void StateMachine::on(const Drep& drep, Arrival arrival) {
    IdState* id = find(drep.receiver, drep.sender);
    if (id != nullptr && id->in(IB_CM_DREQ_SENT, IB_CM_DREQ_RCVD)) {
        enter_timewait(*id);
        report(*id, arrival);
    }
}

void StateMachine::on(const Lap& lap, Arrival arrival) {
    IdState* id = find(lap.receiver, lap.sender);
    if (id != nullptr && id->lap_state == IB_CM_MRA_LAP_SENT) {
        repeat(*id, arrival, *id->answer);
    }
    if (id == nullptr || !id->in(IB_CM_ESTABLISHED) || id->lap_state != IB_CM_LAP_IDLE) {
        return;
    }
    const Path path = from_wire(lap.path, id->terms.pkey, id->terms.mtu);
    const std::optional<QpRoute> route = adapter_.route(path, &arrival.from);
    if (!route) {
        reply(arrival, Apr{{}, lap.receiver, lap.sender, IB_CM_APR_INVALID_GID});
        return;
    }
    follow_peer(*id, arrival.from);
    id->terms.proposed = route;
    id->terms.transaction = arrival.message.transaction;
    id->lap_state = IB_CM_LAP_RCVD;
    Notice& notice = report(*id, arrival);
    notice.reply.present |= IB_UCM_PRES_ALTERNATE;
    notice.reply.u.lap_resp = {path};
}

void StateMachine::on(const Apr& apr, Arrival arrival) {
    IdState* id = find(apr.receiver, apr.sender);
    if (id != nullptr && id->awaits_apr()) {
        settle_lap(*id, apr.status == IB_CM_APR_SUCCESS);
        report(*id, arrival, apr.info).reply.u.apr_resp = {apr.status};
    }
}

void StateMachine::on(const SidrRep& rep, Arrival arrival) {
    IdState* id = find(rep.request, 0);
    if (id != nullptr && id->in(IB_CM_SIDR_REQ_SENT)) {
        enter_idle(*id);
        report(*id, arrival, rep.info).reply.u.sidr_rep_resp = {rep.status, rep.qkey, rep.qpn};
    }
}

}  // namespace hawser::ibcmd
