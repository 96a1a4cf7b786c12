// Checks a client's command, and carries it out.
#include <algorithm>
#include <cstring>
#include <type_traits>

#include "common/base/byte_order.hpp"
#include "common/base/log.hpp"
#include "ibcmd/broker.hpp"
#include "ibcmd/protocol/qp_attributes.hpp"

namespace hawser::ibcmd {
namespace {

template <class Reply>
void store_reply(const Reply& reply, ucm::Response& response) {
    static_assert(sizeof reply <= sizeof response.reply);
    std::memcpy(response.reply, &reply, sizeof reply);
}

// Between two of these an id can have only a few events, so refusing them bounds a client's queue.
template <class Command>
constexpr bool invites_more_events =
    std::is_same_v<Command, ucm::SendReq> || std::is_same_v<Command, ucm::SendSidrReq> ||
    std::is_same_v<Command, ucm::SendLap> || std::is_same_v<Command, ucm::SendApr>;

}  // namespace

// Another client's id looks like one that doesn't exist.
base::Result<IdState*> Broker::owned(const Client& client, Handle handle) {
    if (!client.ids.contains(handle) || holdings_.at(handle).unread_request_of != 0) {
        return base::Errno{ENOENT};
    }
    return &machine_.at(handle);
}

template <class Command>
base::Status Broker::perform(Client& client, const Command& command) {
    IdState* id = HAWSER_TRY(owned(client, command.id));
    if (invites_more_events<Command> && !event_usage_.has_room(client.owner)) {
        return base::Errno{ENOBUFS};
    }
    HAWSER_TRY(machine_.execute(*id, command));
    if constexpr (requires { command.uid; }) {
        holdings_.at(command.id).uid = command.uid;
    }
    return {};
}

base::Status Broker::perform(Client& client, const ucm::Listen& command) {
    IdState* id = HAWSER_TRY(owned(client, command.id));
    const uint64_t mask =
        command.service_mask != 0 ? base::big_endian<uint64_t>(command.service_mask) : ServiceRange::exact;
    const ServiceRange range{base::big_endian<uint64_t>(command.service_id) & mask, mask};
    const bool assigned = range.id == assigned_services.id;
    if (!assigned && (range.overlaps(sdp_services) ||
                      (range.overlaps(rdma_cm_services) && !client.may_listen_for_rdma_cm))) {
        HAWSER_LOG(info, "refusing a command: user %u may not listen on the service ids of rdma_cm or SDP",
                   client.owner.user);
        return base::Errno{EINVAL};
    }
    // Each mask costs a look-up for every request that arrives.
    const bool masked = !assigned && mask != ServiceRange::exact;
    if (masked && !masked_listener_usage_.has_room(client.owner)) {
        return base::Errno{ENOSPC};
    }
    HAWSER_TRY(machine_.listen(*id, range));
    if (masked) {
        masked_listener_usage_.add(client.owner);
        holdings_.at(command.id).masked_listener = true;
    }
    return {};
}

base::Result<ib_ucm_create_id_resp> Broker::perform(Client& client, const ucm::CreateId& command) {
    if (!id_usage_.has_room(client.owner)) {
        return base::Errno{ENOSPC};
    }
    const Handle handle = machine_.create(client.owner);
    hold(client, handle).uid = command.uid;
    return ib_ucm_create_id_resp{handle};
}

base::Result<ib_ucm_destroy_id_resp> Broker::perform(Client& client, const ucm::DestroyId& command) {
    HAWSER_TRY(owned(client, command.id));
    const ib_ucm_destroy_id_resp reply{holdings_.at(command.id).events_reported};
    release(command.id);
    return reply;
}

base::Result<ib_ucm_attr_id_resp> Broker::perform(Client& client, const ucm::AttrId& command) {
    const IdState* id = HAWSER_TRY(owned(client, command.id));
    return ib_ucm_attr_id_resp{base::big_endian(id->service_id), base::big_endian(id->service_mask),
                               base::big_endian(id->local_id), base::big_endian(id->terms.remote_id)};
}

base::Result<ucm::QueryState::Reply> Broker::perform(Client& client, const ucm::QueryState& command) {
    const IdState* id = HAWSER_TRY(owned(client, command.id));
    return ucm::QueryState::Reply{id->state, id->lap_state};
}

base::Result<ib_uverbs_qp_attr> Broker::perform(Client& client, const ucm::InitQpAttr& command) {
    const IdState* id = HAWSER_TRY(owned(client, command.id));
    return qp_attributes(*id, command.qp_state);
}

template <class Command>
base::Status Broker::run(Client& client, const ucm::ServiceRequest& request, ucm::Response& response) {
    [[maybe_unused]] const Command command = HAWSER_TRY(ucm::unflatten<Command>(request));
    if constexpr (std::is_same_v<Command, ucm::GetEvent>) {
        const Notice notice = HAWSER_TRY(take_event(client));
        store_reply(notice.reply, response);
        std::copy(notice.data.begin(), notice.data.end(), response.data);
        std::copy(notice.info.begin(), notice.info.end(), response.info);
    } else if constexpr (kernel::Answered<Command>) {
        store_reply(HAWSER_TRY(perform(client, command)), response);
    } else {
        HAWSER_TRY(perform(client, command));
    }
    return {};
}

base::Status Broker::dispatch(Client& client, const ucm::ServiceRequest& request, ucm::Response& response) {
    if (request.magic != ucm::framing_magic || request.version != ucm::framing_version) {
        return base::Errno{EPROTONOSUPPORT};
    }
    base::Status status = base::Errno{EINVAL};
    const auto run_one_of = [&]<class... Command>(Command...) {
        ((request.header.number == Command::name.number
              ? void(status = run<Command>(client, request, response))
              : void()),
         ...);
    };
    using namespace ucm;
    run_one_of(CreateId{}, DestroyId{}, AttrId{}, Listen{}, Notify{}, SendReq{}, SendRep{}, SendRtu{},
               SendDreq{}, SendDrep{}, SendRej{}, SendMra{}, SendLap{}, SendApr{}, SendSidrReq{},
               SendSidrRep{}, GetEvent{}, InitQpAttr{}, QueryState{});
    return status;
}

}  // namespace hawser::ibcmd
