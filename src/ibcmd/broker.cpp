#include "ibcmd/broker.hpp"

#include "common/base/log.hpp"

namespace hawser::ibcmd {

Broker::Broker(Adapter adapter, uint8_t management_class, uint64_t seed, const Limits& limits)
    : machine_(std::move(adapter), seed),
      management_class_(management_class),
      limits_(limits),
      client_usage_({1, limits.clients_per_user, limits.clients}),
      id_usage_(limits.ids),
      event_usage_(limits.unread_events),
      masked_listener_usage_({SIZE_MAX, limits.masked_listeners_per_user, SIZE_MAX}) {}

base::Result<ClientId> Broker::attach(uint32_t user, bool may_listen_for_rdma_cm) {
    const Owner owner{++last_client_, user};
    if (!client_usage_.has_room(owner)) {
        ++counters_.refused_clients;
        return base::Errno{EUSERS};
    }
    client_usage_.add(owner);
    clients_.emplace(owner.client, Client{owner, may_listen_for_rdma_cm});
    return owner.client;
}

void Broker::detach(ClientId client) {
    const Client& leaving = clients_.at(client);
    while (!leaving.ids.empty()) {
        release(*leaving.ids.begin());
    }
    client_usage_.remove(leaving.owner);
    clients_.erase(client);
    std::erase(doorbells_, client);
}

ucm::Response Broker::execute(ClientId client, const ucm::ServiceRequest& request) {
    Client& caller = clients_.at(client);
    ucm::Response response;
    response.error = dispatch(caller, request, response).error();
    distribute_notices();
    if (caller.events.empty() && std::exchange(caller.doorbell_rung, false)) {
        response.silence_doorbell = 1;
    }
    return response;
}

void Broker::receive(const MadAddress& from, std::span<const uint8_t> mad) {
    ++counters_.received;
    const std::optional<CmMessage> message = decode(mad, management_class_);
    if (!message) {
        ++counters_.malformed;
        return;
    }
    machine_.receive(from, *message);
    distribute_notices();
}

void Broker::advance(Time now) {
    machine_.advance(now);
    distribute_notices();
}

Broker::Holding& Broker::hold(Client& client, Handle handle) {
    id_usage_.add(client.owner);
    client.ids.insert(handle);
    return holdings_.emplace(handle, Holding{&client}).first->second;
}

void Broker::release(Handle handle) {
    std::vector<Handle> doomed{handle};
    const std::set<Handle>& requests = holdings_.at(handle).unread_requests;
    doomed.insert(doomed.begin(), requests.begin(), requests.end());
    for (const Handle each : doomed) {
        const Holding& holding = holdings_.at(each);
        Client& client = *holding.client;
        for (const uint64_t serial : holding.unread_events) {
            client.events.erase(serial);
            event_usage_.remove(client.owner);
        }
        if (holding.unread_request_of != 0) {
            holdings_.at(holding.unread_request_of).unread_requests.erase(each);
        }
        if (holding.masked_listener) {
            masked_listener_usage_.remove(client.owner);
        }
        id_usage_.remove(client.owner);
        client.ids.erase(each);
        holdings_.erase(each);
        machine_.destroy(each);
    }
}

void Broker::distribute_notices() {
    for (const Notice& notice : machine_.take_notices()) {
        if (notice.listener != 0 && !admit_request(notice)) {
            continue;
        }
        const auto found = holdings_.find(notice.reply.id);
        if (found == holdings_.end()) {
            continue;  // an orphan's
        }
        Client& client = *found->second.client;
        found->second.unread_events.insert(++last_event_);
        client.events.emplace(last_event_, notice);
        event_usage_.add(client.owner);
        if (!std::exchange(client.doorbell_rung, true)) {
            doorbells_.push_back(client.owner.client);
        }
    }
}

bool Broker::admit_request(const Notice& notice) {
    Holding& listener = holdings_.at(notice.listener);
    Client& client = *listener.client;
    if (listener.unread_requests.size() >= limits_.unread_requests_per_listener ||
        !id_usage_.has_room(client.owner) || !event_usage_.has_room(client.owner)) {
        HAWSER_LOG(info, "refusing a request: its listener, of user %u, has reached a limit",
                   client.owner.user);
        ++counters_.refused_requests;
        machine_.refuse(notice.reply.id);
        return false;
    }
    hold(client, notice.reply.id).unread_request_of = notice.listener;
    listener.unread_requests.insert(notice.reply.id);
    return true;
}

base::Result<Notice> Broker::take_event(Client& client) {
    if (client.events.empty()) {
        return base::Errno{EAGAIN};
    }
    const auto oldest = client.events.extract(client.events.begin());
    event_usage_.remove(client.owner);
    Notice& notice = oldest.mapped();
    Holding* counted = &holdings_.at(notice.reply.id);
    counted->unread_events.erase(oldest.key());
    if (notice.listener != 0) {
        counted->unread_request_of = 0;
        counted = &holdings_.at(notice.listener);
        counted->unread_requests.erase(notice.reply.id);
    }
    ++counted->events_reported;
    notice.reply.uid = counted->uid;
    return notice;
}

}  // namespace hawser::ibcmd
