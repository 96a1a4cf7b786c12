// The CM's state machine. It does no I/O: commands, messages and the time go in; actions come out.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "common/base/result.hpp"
#include "common/kernel/ucm_commands.hpp"
#include "ibcmd/protocol/id_state.hpp"
#include "ibcmd/protocol/listeners.hpp"

namespace hawser::ibcmd {

namespace ucm = kernel::ucm;

struct AddressedMessage {
    MadAddress address;
    CmMessage message;
    Owner owner;
};

// An event for the owner of an id.
struct Notice {
    Handle listener;  // for a request, which comes with a new id; otherwise 0
    ib_ucm_event_resp reply;
    PrivateData data;
    decltype(Info::bytes) info;
};

class StateMachine {
public:
    StateMachine(Adapter adapter, uint64_t seed);
    [[nodiscard]] const Adapter& adapter() const { return adapter_; }
    void update(Adapter adapter);

    // Sets the time for all that follows, and acts on the timers that have run out.
    void advance(Time now);
    [[nodiscard]] std::optional<Time> next_timer() const;

    std::vector<AddressedMessage> take_datagrams() { return std::exchange(datagrams_, {}); }
    std::vector<Notice> take_notices() { return std::exchange(notices_, {}); }

    Handle create(Owner owner);
    IdState& at(Handle handle) { return connections_.at(handle); }

    // Tells the peer, if there is one.
    void destroy(Handle handle);

    // Destroys the id of a request, telling the peer that there is no room for it.
    void refuse(Handle handle);

    [[nodiscard]] size_t size() const { return connections_.size(); }
    [[nodiscard]] bool holds_nothing() const;

    // Commands (machine_commands.cpp). Each fails with EINVAL in the wrong state, and then changes nothing.
    base::Status listen(IdState& id, ServiceRange range);
    base::Status execute(IdState& id, const ucm::Notify& command);
    base::Status execute(IdState& id, const ucm::SendReq& command);
    base::Status execute(IdState& id, const ucm::SendRep& command);
    base::Status execute(IdState& id, const ucm::SendRtu& command);
    base::Status execute(IdState& id, const ucm::SendDreq& command);
    base::Status execute(IdState& id, const ucm::SendDrep& command);
    base::Status execute(IdState& id, const ucm::SendRej& command);
    base::Status execute(IdState& id, const ucm::SendMra& command);
    base::Status execute(IdState& id, const ucm::SendLap& command);
    base::Status execute(IdState& id, const ucm::SendApr& command);
    base::Status execute(IdState& id, const ucm::SendSidrReq& command);
    base::Status execute(IdState& id, const ucm::SendSidrRep& command);

    // Messages (machine_requests.cpp, machine_messages.cpp).
    void receive(const MadAddress& from, const CmMessage& message);

private:
    struct Arrival {
        const MadAddress& from;
        const CmMessage& message;
    };
    using PeerKey = std::pair<uint64_t, uint32_t>;  // a CA GUID, with a comm id or a QPN

    void on(const Req& req, Arrival arrival);
    void on(const Mra& mra, Arrival arrival);
    void on(const Rej& rej, Arrival arrival);
    void on(const Rep& rep, Arrival arrival);
    void on(const Rtu& rtu, Arrival arrival);
    void on(const Dreq& dreq, Arrival arrival);
    void on(const Drep& drep, Arrival arrival);
    void on(const SidrReq& req, Arrival arrival);
    void on(const SidrRep& rep, Arrival arrival);
    void on(const Lap& lap, Arrival arrival);
    void on(const Apr& apr, Arrival arrival);

    void admit(const Req& req, Arrival arrival, Handle listener, ibv_qp_type qp_type);
    void reject_req(const Req& req, Arrival arrival, uint16_t reason);
    void on_repeated_rep(const Rep& rep, Arrival arrival);
    bool end_stale_connection(PeerKey qp);
    IdState* rejected_by(const Rej& rej);

    IdState* find(uint32_t local_id, uint32_t remote_id);
    IdState* find(const std::map<PeerKey, Handle>& index, PeerKey key);
    void assign_local_id(IdState& id);
    void begin_exchange(IdState& id, const QpRoute& route, uint64_t service_id);
    void remember_peer(IdState& id, uint64_t guid, uint32_t remote_id, uint32_t qpn);
    void forget_peer(IdState& id);
    void follow_peer(IdState& id, const MadAddress& from);
    void settle_lap(IdState& id, bool accepted);
    void take_leave(IdState& id);
    void erase(IdState& id);

    void enter(IdState& id, ib_cm_state state);
    void enter_idle(IdState& id);
    void enter_timewait(IdState& id);
    void set_timer(IdState& id, std::optional<Duration> wait);
    void stop_resending(IdState& id);
    void on_timer(IdState& id);
    void give_up(IdState& id);

    void send(const IdState& id, const CmMessage& message);
    void send_until_answered(IdState& id, const CmMessage& message);
    void reply(Arrival arrival, const CmMessage::Body& body);
    void repeat(const IdState& id, Arrival duplicate, const CmMessage& answer);
    void send_rej(IdState& id, uint16_t reason, const Info& info, const PrivateData& data);
    void send_dreq(IdState& id, const PrivateData& data);
    void send_drep(IdState& id, const PrivateData& data);
    void send_sidr_rep(IdState& id, SidrRep rep, const PrivateData& data);

    // Call these after the transition, whose result they record. The caller adds the parameters.
    Notice& report(const IdState& id, ib_cm_event_type type);
    Notice& report(const IdState& id, Arrival arrival, const Info& info = {});

    Adapter adapter_;
    uint64_t random_;
    Time now_{};
    Handle last_handle_ = 0;
    size_t orphans_ = 0;

    std::map<Handle, IdState> connections_;
    std::map<uint32_t, Handle> by_local_id_;
    std::map<PeerKey, Handle> by_remote_id_;
    std::map<PeerKey, Handle> by_remote_qp_;
    std::set<SidrOrigin> sidr_origins_;
    std::set<std::pair<Time, Handle>> timers_;
    Listeners listeners_;

    std::vector<AddressedMessage> datagrams_;
    std::vector<Notice> notices_;
};

}  // namespace hawser::ibcmd
