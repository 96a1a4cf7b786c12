// What the machine does when the owner of an id gives a command.
#include <algorithm>
#include <cstring>

#include "common/base/byte_order.hpp"
#include "common/base/log.hpp"
#include "ibcmd/protocol/state_machine.hpp"

namespace hawser::ibcmd {
namespace {

constexpr uint32_t low_24_bits = 0xffffff;
constexpr uint8_t most_cm_retries = 15;
constexpr uint8_t most_qp_retries = 7;
constexpr uint8_t hold_mra_back = 0x80;

base::Status require(bool condition, const char* otherwise) {
    if (!condition) {
        HAWSER_LOG(info, "refusing a command: %s", otherwise);
        return base::Errno{EINVAL};
    }
    return {};
}

base::Status require_state(bool right) {
    return require(right, "the id is in the wrong state for it");
}

template <class Body>
base::Result<PrivateData> private_data_for(uint64_t address, uint8_t length) {
    PrivateData data{};
    if (address != 0) {
        HAWSER_TRY(require(length <= Body::private_size, "its private data is too long"));
        std::memcpy(data.data(), ucm::pointer_at(address), length);
    }
    return data;
}

base::Result<Info> info_at(uint64_t address, uint8_t length) {
    Info info{};
    if (address != 0) {
        HAWSER_TRY(require(length <= info.bytes.size(), "its ARI or info is too long"));
        std::memcpy(info.bytes.data(), ucm::pointer_at(address), length);
        info.length = length;
    }
    return info;
}

base::Result<Path> path_at(uint64_t address) {
    HAWSER_TRY(require(address != 0, "it has no path"));
    return *static_cast<const Path*>(ucm::pointer_at(address));
}

base::Result<QpRoute> route_for(const Adapter& adapter, const Path& path) {
    const std::optional<QpRoute> route = adapter.route(path);
    HAWSER_TRY(require(route.has_value(), "no port has the path's source GID and pkey"));
    const MadAddress& to = route->address;
    HAWSER_TRY(require(adapter.port(to.port)->roce ? to.remote_gid != Gid{} : to.remote_lid != 0,
                       "the path has no destination"));
    return *route;
}

Req req_for(const ucm::SendReq& command, const Path& path, const Adapter& adapter) {
    Req req{
        .service_id = base::big_endian<uint64_t>(command.sid),
        .ca_guid = adapter.guid,
        .qpn = command.qpn & low_24_bits,
        .psn = command.psn & low_24_bits,
        .initiator_depth = command.initiator_depth,
        .receiver_cm_timeout = clamp_timeout(command.remote_cm_response_timeout),
        .sender_cm_timeout = clamp_timeout(command.local_cm_response_timeout),
        .max_cm_retries = std::min(command.max_cm_retries, most_cm_retries),
        .transport = command.qp_type == IBV_QPT_UC ? Transport::uc : Transport::rc,
        .flow_control = command.flow_control != 0,
        .pkey = base::big_endian(path.pkey),
        .mtu = static_cast<uint8_t>(path.mtu),
        .primary = to_wire(path, adapter.ack_delay),
    };
    if (command.qp_type == IBV_QPT_XRC_SEND) {
        req.transport = Transport::extended;
        req.extended_transport = extended_transport_xrc;
    } else {
        req.responder_resources = command.responder_resources;
        req.retry_count = std::min(command.retry_count, most_qp_retries);
        req.rnr_retry_count = std::min(command.rnr_retry_count, most_qp_retries);
        req.srq = command.srq != 0;
    }
    return req;
}

Rep rep_for(const ucm::SendRep& command, const IdState& id, const Adapter& adapter) {
    Rep rep{
        .sender = id.local_id,
        .receiver = id.terms.remote_id,
        .psn = id.terms.rq_psn,
        .responder_resources = command.responder_resources,
        .target_ack_delay = adapter.ack_delay,
        .failover = command.failover_accepted,
        .rnr_retry_count = std::min(command.rnr_retry_count, most_qp_retries),
        .ca_guid = adapter.guid,
    };
    if (id.terms.qp_type == IBV_QPT_XRC_RECV) {
        rep.eecn = id.terms.local_qpn;
        rep.srq = 1;
    } else {
        rep.qpn = id.terms.local_qpn;
        rep.initiator_depth = command.initiator_depth;
        rep.flow_control = command.flow_control != 0;
        rep.srq = command.srq != 0;
    }
    return rep;
}

}  // namespace

base::Status StateMachine::listen(IdState& id, ServiceRange range) {
    HAWSER_TRY(require_state(id.in(IB_CM_IDLE)));
    if (range.id == assigned_services.id) {
        range = listeners_.add_assigned(id.handle);
    } else {
        HAWSER_TRY(
            require(!range.overlaps(assigned_services), "service ids that start with 0x02 are assigned"));
        HAWSER_TRY(listeners_.add(range, id.handle));
    }
    id.state = IB_CM_LISTEN;
    id.service_id = range.id;
    id.service_mask = range.mask;
    return {};
}

base::Status StateMachine::execute(IdState& id, const ucm::Notify& command) {
    if (command.event == IBV_EVENT_COMM_EST) {
        if (id.in(IB_CM_ESTABLISHED)) {
            return base::Errno{EISCONN};
        }
        HAWSER_TRY(require_state(id.awaits_rtu()));
        enter(id, IB_CM_ESTABLISHED);
        report(id, IB_CM_USER_ESTABLISHED);
        return {};
    }
    HAWSER_TRY(require(command.event == IBV_EVENT_PATH_MIG, "the CM has no use for that event"));
    HAWSER_TRY(require_state(id.in(IB_CM_ESTABLISHED) && id.lap_state == IB_CM_LAP_IDLE));
    HAWSER_TRY(require(id.terms.alternate.has_value(), "there is no alternate path"));
    id.terms.route = *id.terms.alternate;
    id.terms.peer = id.terms.route.address;
    id.terms.paths_changed = true;
    return {};
}

base::Status StateMachine::execute(IdState& id, const ucm::SendReq& command) {
    HAWSER_TRY(require_state(id.in(IB_CM_IDLE)));
    HAWSER_TRY(require(command.peer_to_peer == 0, "peer-to-peer connections are not supported"));
    HAWSER_TRY(require(
        command.qp_type == IBV_QPT_RC || command.qp_type == IBV_QPT_UC || command.qp_type == IBV_QPT_XRC_SEND,
        "the QP type is not RC, UC or XRC send"));
    const PrivateData data = HAWSER_TRY(private_data_for<Req>(command.data, command.len));
    const Path path = HAWSER_TRY(path_at(command.primary_path));
    HAWSER_TRY(require(path.mtu >= IBV_MTU_256 && path.mtu <= IBV_MTU_4096, "the path's MTU is no ibv_mtu"));
    const QpRoute route = HAWSER_TRY(route_for(adapter_, path));
    Req req = req_for(command, path, adapter_);
    std::optional<QpRoute> alternate;
    if (command.alternate_path != 0) {
        const Path other = HAWSER_TRY(path_at(command.alternate_path));
        HAWSER_TRY(
            require(other.pkey == path.pkey && other.mtu == path.mtu, "the paths differ in pkey or MTU"));
        alternate = HAWSER_TRY(route_for(adapter_, other));
        req.alternate = to_wire(other, adapter_.ack_delay);
    }

    begin_exchange(id, route, req.service_id);
    req.sender = id.local_id;
    Agreement& terms = id.terms;
    terms.alternate = alternate;
    terms.pkey = req.pkey;
    terms.mtu = req.mtu;
    terms.qp_type = static_cast<ibv_qp_type>(command.qp_type);
    terms.local_qpn = req.qpn;
    terms.rq_psn = req.psn;
    terms.responder_resources = command.responder_resources;
    terms.initiator_depth = command.initiator_depth;
    terms.retry_count = std::min(command.retry_count, most_qp_retries);
    terms.resend_interval = (2 * duration_of(path.packet_life_time)) + duration_of(req.receiver_cm_timeout);
    terms.max_cm_retries = req.max_cm_retries;
    enter(id, IB_CM_REQ_SENT);
    send_until_answered(id, {terms.transaction, req, data});
    return {};
}

base::Status StateMachine::execute(IdState& id, const ucm::SendRep& command) {
    HAWSER_TRY(require_state(id.owes_rep()));
    const PrivateData data = HAWSER_TRY(private_data_for<Rep>(command.data, command.len));
    id.terms.local_qpn = command.qpn & low_24_bits;
    id.terms.rq_psn = command.psn & low_24_bits;
    id.terms.responder_resources = command.responder_resources;
    id.terms.initiator_depth = command.initiator_depth;
    enter(id, IB_CM_REP_SENT);
    send_until_answered(id, {id.terms.transaction, rep_for(command, id, adapter_), data});
    return {};
}

base::Status StateMachine::execute(IdState& id, const ucm::SendRtu& command) {
    HAWSER_TRY(require_state(id.owes_rtu()));
    const PrivateData data = HAWSER_TRY(private_data_for<Rtu>(command.data, command.len));
    enter(id, IB_CM_ESTABLISHED);
    id.terms.rtu = {id.terms.transaction, Rtu{{}, id.local_id, id.terms.remote_id}, data};
    send(id, *id.terms.rtu);
    return {};
}

base::Status StateMachine::execute(IdState& id, const ucm::SendDreq& command) {
    HAWSER_TRY(require_state(id.in(IB_CM_ESTABLISHED)));
    send_dreq(id, HAWSER_TRY(private_data_for<Dreq>(command.data, command.len)));
    return {};
}

base::Status StateMachine::execute(IdState& id, const ucm::SendDrep& command) {
    HAWSER_TRY(require_state(id.in(IB_CM_DREQ_RCVD)));
    send_drep(id, HAWSER_TRY(private_data_for<Drep>(command.data, command.len)));
    return {};
}

base::Status StateMachine::execute(IdState& id, const ucm::SendRej& command) {
    HAWSER_TRY(require_state(id.awaits_rep() || id.owes_rep() || id.awaits_rtu() || id.owes_rtu()));
    HAWSER_TRY(require(command.status <= UINT16_MAX, "the reason has more than 16 bits"));
    const Info info = HAWSER_TRY(info_at(command.info, command.info_len));
    const PrivateData data = HAWSER_TRY(private_data_for<Rej>(command.data, command.data_len));
    send_rej(id, static_cast<uint16_t>(command.status), info, data);
    return {};
}

base::Status StateMachine::execute(IdState& id, const ucm::SendMra& command) {
    HAWSER_TRY(require_state(id.in(IB_CM_REQ_RCVD, IB_CM_REP_RCVD) || id.lap_state == IB_CM_LAP_RCVD));
    const PrivateData data = HAWSER_TRY(private_data_for<Mra>(command.data, command.len));
    Mra mra{
        {}, id.local_id, id.terms.remote_id, Subject::other, clamp_timeout(command.timeout & ~hold_mra_back)};
    if (id.in(IB_CM_REQ_RCVD)) {
        mra.subject = Subject::req;
        id.state = IB_CM_MRA_REQ_SENT;
    } else if (id.in(IB_CM_REP_RCVD)) {
        mra.subject = Subject::rep;
        id.state = IB_CM_MRA_REP_SENT;
    } else {
        id.lap_state = IB_CM_MRA_LAP_SENT;
    }
    id.answer = {id.terms.transaction, mra, data};
    if ((command.timeout & hold_mra_back) == 0) {
        send(id, *id.answer);
    }
    return {};
}

base::Status StateMachine::execute(IdState& id, const ucm::SendLap& command) {
    HAWSER_TRY(require_state(id.in(IB_CM_ESTABLISHED) && id.lap_state == IB_CM_LAP_IDLE));
    const PrivateData data = HAWSER_TRY(private_data_for<Lap>(command.data, command.len));
    const Path path = HAWSER_TRY(path_at(command.path));
    QpRoute route = HAWSER_TRY(route_for(adapter_, path));
    route.timeout = ack_timeout(id.terms.target_ack_delay, path.packet_life_time);

    Lap lap{{}, id.local_id, id.terms.remote_id, id.terms.remote_qpn, longest_timeout};
    lap.path = to_wire(path, adapter_.ack_delay);
    // The receiver can't learn these from the packet, which travels on the old path.
    lap.path.sender_lid = base::big_endian(path.slid);
    lap.path.receiver_lid = base::big_endian(path.dlid);
    id.terms.proposed = route;
    id.lap_state = IB_CM_LAP_SENT;
    send_until_answered(id, {id.local_id, lap, data});
    return {};
}

base::Status StateMachine::execute(IdState& id, const ucm::SendApr& command) {
    HAWSER_TRY(require_state(id.owes_apr()));
    HAWSER_TRY(require(command.status <= UINT8_MAX, "the status has more than 8 bits"));
    const Info info = HAWSER_TRY(info_at(command.info, command.info_len));
    const PrivateData data = HAWSER_TRY(private_data_for<Apr>(command.data, command.data_len));
    const Apr apr{{}, id.local_id, id.terms.remote_id, static_cast<uint8_t>(command.status), info};
    settle_lap(id, apr.status == IB_CM_APR_SUCCESS);
    send(id, {id.terms.transaction, apr, data});
    return {};
}

base::Status StateMachine::execute(IdState& id, const ucm::SendSidrReq& command) {
    HAWSER_TRY(require_state(id.in(IB_CM_IDLE)));
    const PrivateData data = HAWSER_TRY(private_data_for<SidrReq>(command.data, command.len));
    const Path path = HAWSER_TRY(path_at(command.path));
    const QpRoute route = HAWSER_TRY(route_for(adapter_, path));

    begin_exchange(id, route, base::big_endian<uint64_t>(command.sid));
    id.terms.resend_interval = Duration{command.timeout};
    id.terms.max_cm_retries = command.max_cm_retries;
    enter(id, IB_CM_SIDR_REQ_SENT);
    send_until_answered(
        id, {id.local_id, SidrReq{{}, id.local_id, base::big_endian(path.pkey), id.service_id}, data});
    if (command.timeout == 0) {
        stop_resending(id);  // as in Linux, 0 waits for ever
    }
    return {};
}

base::Status StateMachine::execute(IdState& id, const ucm::SendSidrRep& command) {
    HAWSER_TRY(require_state(id.in(IB_CM_SIDR_REQ_RCVD)));
    HAWSER_TRY(require(command.status <= UINT8_MAX, "the status has more than 8 bits"));
    const Info info = HAWSER_TRY(info_at(command.info, command.info_len));
    const PrivateData data = HAWSER_TRY(private_data_for<SidrRep>(command.data, command.data_len));
    const auto status = static_cast<uint8_t>(command.status);
    send_sidr_rep(id, {.status = status, .qpn = command.qpn, .qkey = command.qkey, .info = info}, data);
    return {};
}

}  // namespace hawser::ibcmd
