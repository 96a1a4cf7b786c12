// The life of ids, their timers, and the steps that commands and messages share.
#include "ibcmd/protocol/state_machine.hpp"

#include <algorithm>
#include <bit>

#include "common/base/byte_order.hpp"
#include "ibcmd/quotas.hpp"

namespace hawser::ibcmd {
namespace {

// SplitMix64.
uint32_t next_random(uint64_t& state) {
    uint64_t mixed = state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return static_cast<uint32_t>(mixed >> 32);
}

Info guid_as_info(uint64_t guid) {
    Info info{sizeof guid};
    base::store_big_endian(info.bytes.data(), guid);
    return info;
}

}  // namespace

StateMachine::StateMachine(Adapter adapter, uint64_t seed) : adapter_(std::move(adapter)), random_(seed) {}

void StateMachine::update(Adapter adapter) {
    adapter_ = std::move(adapter);
    for (auto& entry : connections_) {
        Agreement& terms = entry.second.terms;
        const MadAddress& data = terms.route.address;
        const bool one_source = terms.peer.port == data.port && terms.peer.gid_index == data.gid_index;
        adapter_.follow_source_gid(terms.route);
        if (one_source) {
            terms.peer.gid_index = data.gid_index;
        }
        for (std::optional<QpRoute>* other : {&terms.alternate, &terms.proposed}) {
            if (other->has_value()) {
                adapter_.follow_source_gid(**other);
            }
        }
    }
}

bool StateMachine::holds_nothing() const {
    return connections_.empty() && by_local_id_.empty() && by_remote_id_.empty() && by_remote_qp_.empty() &&
           sidr_origins_.empty() && timers_.empty() && listeners_.empty() && orphans_ == 0;
}

Handle StateMachine::create(Owner owner) {
    do {
        ++last_handle_;
    } while (last_handle_ == 0 || connections_.contains(last_handle_));
    IdState& id = connections_[last_handle_];
    id.handle = last_handle_;
    id.owner = owner;
    assign_local_id(id);
    return id.handle;
}

// Random, so that messages left over from an earlier run of the service match nothing.
void StateMachine::assign_local_id(IdState& id) {
    const uint32_t previous = id.local_id;
    do {
        id.local_id = next_random(random_);
    } while (id.local_id == 0 || !by_local_id_.emplace(id.local_id, id.handle).second);
    by_local_id_.erase(previous);
}

// An id that is used again gets a new comm id, or the peer would take its request for a duplicate.
void StateMachine::begin_exchange(IdState& id, const QpRoute& route, uint64_t service_id) {
    if (std::exchange(id.local_id_used, true)) {
        assign_local_id(id);
    }
    id.service_id = service_id;
    id.service_mask = ServiceRange::exact;
    id.terms = {.transaction = id.local_id, .peer = route.address, .route = route};
}

void StateMachine::destroy(Handle handle) {
    IdState& id = at(handle);
    take_leave(id);
    if (!id.in(IB_CM_DREQ_SENT) || orphans_ >= most_orphans) {
        erase(id);
        return;
    }
    // Linux stops here, and one lost packet leaves its peer connected for ever.
    id.orphan = true;
    ++orphans_;
    forget_peer(id);
    id.unanswered->interval = std::min(id.unanswered->interval, longest_orphan_interval);
    set_timer(id, id.unanswered->interval);
}

void StateMachine::take_leave(IdState& id) {
    if (id.in(IB_CM_LISTEN)) {
        listeners_.remove({id.service_id, id.service_mask});
    } else if (id.awaits_rep()) {
        send_rej(id, IB_CM_REJ_TIMEOUT, guid_as_info(adapter_.guid), {});
    } else if (id.owes_rep() || id.awaits_rtu() || id.owes_rtu()) {
        send_rej(id, IB_CM_REJ_CONSUMER_DEFINED, {}, {});
    } else if (id.in(IB_CM_ESTABLISHED) && id.terms.qp_type != IBV_QPT_XRC_RECV) {
        send_dreq(id, {});
    } else if (id.in(IB_CM_DREQ_RCVD)) {
        send_drep(id, {});
    } else if (id.in(IB_CM_SIDR_REQ_RCVD)) {
        send_sidr_rep(id, {.status = IB_SIDR_REJECT}, {});
    }
}

void StateMachine::refuse(Handle handle) {
    IdState& id = at(handle);
    if (id.in(IB_CM_SIDR_REQ_RCVD)) {
        send_sidr_rep(id, {.status = IB_SIDR_NO_QP}, {});
    } else if (id.owes_rep()) {
        send_rej(id, IB_CM_REJ_NO_RESOURCES, {}, {});
    }
    erase(id);
}

void StateMachine::erase(IdState& id) {
    enter_idle(id);
    orphans_ -= id.orphan ? 1 : 0;
    by_local_id_.erase(id.local_id);
    connections_.erase(Handle{id.handle});
}

IdState* StateMachine::find(uint32_t local_id, uint32_t remote_id) {
    const auto found = by_local_id_.find(local_id);
    if (found == by_local_id_.end()) {
        return nullptr;
    }
    IdState& id = at(found->second);
    return id.terms.remote_id == remote_id ? &id : nullptr;
}

IdState* StateMachine::find(const std::map<PeerKey, Handle>& index, PeerKey key) {
    const auto found = index.find(key);
    return found != index.end() ? &at(found->second) : nullptr;
}

void StateMachine::remember_peer(IdState& id, uint64_t guid, uint32_t remote_id, uint32_t qpn) {
    id.terms.remote_guid = guid;
    id.terms.remote_id = remote_id;
    id.terms.remote_qpn = qpn;
    by_remote_id_[{guid, remote_id}] = id.handle;
    by_remote_qp_[{guid, qpn}] = id.handle;
}

void StateMachine::forget_peer(IdState& id) {
    const PeerKey remote_id{id.terms.remote_guid, id.terms.remote_id};
    if (find(by_remote_id_, remote_id) == &id) {
        by_remote_id_.erase(remote_id);
        by_remote_qp_.erase({id.terms.remote_guid, id.terms.remote_qpn});
    }
    if (id.sidr_origin) {
        sidr_origins_.erase(*id.sidr_origin);
        id.sidr_origin.reset();
    }
}

// On InfiniBand the LIDs in a message are the QP's, and only the packet shows a way back that works.
// On RoCE the path is the better guide, since an IPv4 packet's traffic class is not reported.
void StateMachine::follow_peer(IdState& id, const MadAddress& from) {
    if (adapter_.is_infiniband(from.port)) {
        id.terms.peer = from;
    }
}

void StateMachine::settle_lap(IdState& id, bool accepted) {
    if (accepted) {
        id.terms.alternate = id.terms.proposed;
        id.terms.paths_changed = true;
    }
    enter(id, IB_CM_ESTABLISHED);
}

// For a transition that settles whatever the id was waiting for.
void StateMachine::enter(IdState& id, ib_cm_state state) {
    stop_resending(id);
    id.answer.reset();
    id.terms.proposed.reset();
    id.state = state;
    id.lap_state = IB_CM_LAP_IDLE;
}

void StateMachine::enter_idle(IdState& id) {
    enter(id, IB_CM_IDLE);
    forget_peer(id);
}

void StateMachine::enter_timewait(IdState& id) {
    enter(id, IB_CM_TIMEWAIT);
    forget_peer(id);
    set_timer(id, id.orphan ? Duration{} : duration_of(id.terms.route.timeout));
}

void StateMachine::set_timer(IdState& id, std::optional<Duration> wait) {
    if (id.timer) {
        timers_.erase({*id.timer, id.handle});
        id.timer.reset();
    }
    if (wait) {
        id.timer = now_ + *wait;
        timers_.emplace(*id.timer, id.handle);
    }
}

void StateMachine::stop_resending(IdState& id) {
    id.unanswered.reset();
    set_timer(id, std::nullopt);
}

std::optional<Time> StateMachine::next_timer() const {
    return timers_.empty() ? std::nullopt : std::optional{timers_.begin()->first};
}

void StateMachine::advance(Time now) {
    now_ = now;
    while (!timers_.empty() && timers_.begin()->first <= now) {
        on_timer(at(timers_.begin()->second));
    }
}

void StateMachine::on_timer(IdState& id) {
    if (id.unanswered && id.unanswered->retries_left > 0) {
        --id.unanswered->retries_left;
        send(id, id.unanswered->message);
        set_timer(id, id.unanswered->interval);
    } else if (id.orphan) {
        erase(id);
    } else if (id.unanswered) {
        give_up(id);
    } else {
        enter_idle(id);
        report(id, IB_CM_TIMEWAIT_EXIT);
    }
}

void StateMachine::give_up(IdState& id) {
    ib_cm_event_type error = IB_CM_SIDR_REQ_ERROR;
    if (id.awaits_apr()) {
        error = IB_CM_LAP_ERROR;
        settle_lap(id, false);
    } else if (id.in(IB_CM_DREQ_SENT)) {
        error = IB_CM_DREQ_ERROR;
        enter_timewait(id);
    } else {
        if (!id.in(IB_CM_SIDR_REQ_SENT)) {
            error = id.awaits_rep() ? IB_CM_REQ_ERROR : IB_CM_REP_ERROR;
        }
        enter_idle(id);
    }
    report(id, error).reply.u.send_status = IBV_WC_RESP_TIMEOUT_ERR;
}

void StateMachine::send(const IdState& id, const CmMessage& message) {
    datagrams_.push_back({id.terms.peer, message, id.owner});
}

void StateMachine::send_until_answered(IdState& id, const CmMessage& message) {
    send(id, message);
    id.unanswered = {message, id.terms.resend_interval, id.terms.max_cm_retries};
    set_timer(id, id.terms.resend_interval);
}

// For messages that have no id to answer them.
void StateMachine::reply(Arrival arrival, const CmMessage::Body& body) {
    datagrams_.push_back({arrival.from, {arrival.message.transaction, body}, Owner{}});
}

// The first answer may have been lost because its path is dead, so this one retraces the duplicate's.
void StateMachine::repeat(const IdState& id, Arrival duplicate, const CmMessage& answer) {
    datagrams_.push_back({duplicate.from, answer, id.owner});
}

void StateMachine::send_rej(IdState& id, uint16_t reason, const Info& info, const PrivateData& data) {
    Rej rej{.sender = id.in(IB_CM_REQ_RCVD) ? 0 : id.local_id,
            .receiver = id.terms.remote_id,
            .subject = Subject::other,
            .reason = reason,
            .info = info};
    if (id.owes_rep() || id.owes_rtu()) {
        rej.subject = id.owes_rep() ? Subject::req : Subject::rep;
    }
    send(id, {id.terms.transaction, rej, data});
    if (id.awaits_rtu()) {
        enter_timewait(id);
    } else {
        enter_idle(id);
    }
}

void StateMachine::send_dreq(IdState& id, const PrivateData& data) {
    enter(id, IB_CM_DREQ_SENT);
    send_until_answered(id,
                        {id.local_id, Dreq{{}, id.local_id, id.terms.remote_id, id.terms.remote_qpn}, data});
}

void StateMachine::send_drep(IdState& id, const PrivateData& data) {
    enter_timewait(id);
    id.answer = {id.terms.transaction, Drep{{}, id.local_id, id.terms.remote_id}, data};
    send(id, *id.answer);
}

void StateMachine::send_sidr_rep(IdState& id, SidrRep rep, const PrivateData& data) {
    rep.request = id.terms.remote_id;
    rep.service_id = id.service_id;
    send(id, {id.terms.transaction, rep, data});
    enter_idle(id);
}

Notice& StateMachine::report(const IdState& id, ib_cm_event_type type) {
    const ucm::EventDetails details{static_cast<uint8_t>(id.state), static_cast<uint8_t>(id.lap_state)};
    Notice& notice = notices_.emplace_back();
    notice.reply.id = id.handle;
    notice.reply.event = type;
    notice.reply.present = ucm::details_present;
    notice.reply.reserved = std::bit_cast<uint32_t>(details);
    return notice;
}

Notice& StateMachine::report(const IdState& id, Arrival arrival, const Info& info) {
    Notice& notice =
        report(id, std::visit([](const auto& body) { return body.arrival; }, arrival.message.body));
    notice.reply.present |= IB_UCM_PRES_DATA | (info.length > 0 ? IB_UCM_PRES_INFO : 0);
    notice.data = arrival.message.private_data;
    std::copy_n(info.bytes.begin(), info.length, notice.info.begin());
    auto details = std::bit_cast<ucm::EventDetails>(notice.reply.reserved);
    details.info_length = info.length;
    notice.reply.reserved = std::bit_cast<uint32_t>(details);
    return notice;
}

}  // namespace hawser::ibcmd
