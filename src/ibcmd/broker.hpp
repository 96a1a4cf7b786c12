// Shares one machine among clients: who owns which id, their queues of events, and their quotas.
// Like the machine, it does no I/O.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "common/kernel/ibcmd_frames.hpp"
#include "ibcmd/protocol/state_machine.hpp"
#include "ibcmd/quotas.hpp"
#include "ibcmd/usage.hpp"

namespace hawser::ibcmd {

using ClientId = uint64_t;

struct Counters {
    uint64_t received = 0;
    uint64_t malformed = 0;
    uint64_t refused_requests = 0;
    uint64_t refused_clients = 0;
};

class Broker {
public:
    Broker(Adapter adapter, uint8_t management_class, uint64_t seed, const Limits& limits = {});

    // EUSERS past the limit.
    base::Result<ClientId> attach(uint32_t user, bool may_listen_for_rdma_cm);
    void detach(ClientId client);
    ucm::Response execute(ClientId client, const ucm::ServiceRequest& request);

    void receive(const MadAddress& from, std::span<const uint8_t> mad);
    void advance(Time now);

    // The clients whose first event has come. Ring before responding to any of them.
    std::vector<ClientId> take_doorbells() { return std::exchange(doorbells_, {}); }

    StateMachine& machine() { return machine_; }
    [[nodiscard]] const Counters& counters() const { return counters_; }
    [[nodiscard]] size_t clients() const { return clients_.size(); }
    [[nodiscard]] size_t unread_events() const { return event_usage_.total(); }

private:
    struct Client {
        Owner owner;
        bool may_listen_for_rdma_cm;
        bool doorbell_rung = false;
        std::set<Handle> ids;
        std::map<uint64_t, Notice> events;  // by serial number
    };

    struct Holding {
        Client* client;
        uint64_t uid = 0;
        uint32_t events_reported = 0;
        bool masked_listener = false;
        Handle unread_request_of = 0;      // its listener, until the client learns of this id
        std::set<Handle> unread_requests;  // of a listener
        std::set<uint64_t> unread_events;
    };

    // broker_commands.cpp
    base::Status dispatch(Client& client, const ucm::ServiceRequest& request, ucm::Response& response);
    template <class Command>
    base::Status run(Client& client, const ucm::ServiceRequest& request, ucm::Response& response);
    template <class Command>
    base::Status perform(Client& client, const Command& command);
    base::Status perform(Client& client, const ucm::Listen& command);
    base::Result<ib_ucm_create_id_resp> perform(Client& client, const ucm::CreateId& command);
    base::Result<ib_ucm_destroy_id_resp> perform(Client& client, const ucm::DestroyId& command);
    base::Result<ib_ucm_attr_id_resp> perform(Client& client, const ucm::AttrId& command);
    base::Result<ucm::QueryState::Reply> perform(Client& client, const ucm::QueryState& command);
    base::Result<ib_uverbs_qp_attr> perform(Client& client, const ucm::InitQpAttr& command);
    base::Result<IdState*> owned(const Client& client, Handle handle);

    Holding& hold(Client& client, Handle handle);
    void release(Handle handle);
    void distribute_notices();
    bool admit_request(const Notice& notice);
    base::Result<Notice> take_event(Client& client);

    StateMachine machine_;
    uint8_t management_class_;
    Limits limits_;
    Usage client_usage_;
    Usage id_usage_;
    Usage event_usage_;
    Usage masked_listener_usage_;
    Counters counters_;

    ClientId last_client_ = 0;
    uint64_t last_event_ = 0;
    std::map<ClientId, Client> clients_;
    std::map<Handle, Holding> holdings_;
    std::vector<ClientId> doorbells_;
};

}  // namespace hawser::ibcmd
