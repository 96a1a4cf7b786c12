// Brokers on an imagined InfiniBand subnet, for the unit tests and the fuzz targets.
#pragma once

#include <bit>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "common/base/byte_order.hpp"
#include "ibcmd/broker.hpp"

namespace hawser::ibcmd::test {

constexpr uint64_t service_id = 0x1000000000000042;

// Host N has two ports. Port P has LIDs from 0x100 * N + 0x10 * P, and the GID fe80::N:P.
inline uint16_t lid_of(uint8_t host, uint8_t port) {
    return static_cast<uint16_t>((0x100 * host) + (0x10 * port));
}

inline Gid port_gid(uint8_t host, uint8_t port) {
    return {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, host, 0, port};
}

inline Adapter adapter_of(uint8_t host) {
    Adapter adapter{0xc0ffee0000000000 + host, 15};
    for (const uint8_t port : {uint8_t{1}, uint8_t{2}}) {
        adapter.ports.push_back(
            {port, false, lid_of(host, port), 2, {{port_gid(host, port)}}, {0xffff, 0x0005, 0x8005, 0}});
    }
    return adapter;
}

inline Path path_between(uint8_t from, uint8_t to, uint8_t port = 1) {
    Path path{};
    std::memcpy(path.sgid, port_gid(from, port).data(), sizeof path.sgid);
    std::memcpy(path.dgid, port_gid(to, port).data(), sizeof path.dgid);
    path.slid = base::big_endian(lid_of(from, port));
    path.dlid = base::big_endian(lid_of(to, port));
    path.pkey = 0xffff;
    path.mtu = IBV_MTU_2048;
    path.packet_life_time = 10;
    return path;
}

// A broker with one client. Commands go through the socket's framing.
struct Host {
    explicit Host(uint8_t host_number, const Limits& limits = {}, uint64_t seed = 0)
        : number(host_number), broker(adapter_of(number), standard_class, (seed << 8) + number, limits) {}

    template <class Command>
    int error_of(const Command& command) {
        response = broker.execute(client, ucm::flatten(command));
        return response.error;
    }

    template <class Command>
    auto run(const Command& command) {
        if (error_of(command) != 0) {
            std::abort();
        }
        if constexpr (kernel::Answered<Command>) {
            typename Command::Reply reply;
            std::memcpy(&reply, response.reply, sizeof reply);
            return reply;
        }
    }

    Handle create() { return run(ucm::CreateId{}).id; }
    void destroy(Handle id) { run(ucm::DestroyId{{.id = id}}); }
    uint32_t state(Handle id) { return run(ucm::QueryState{{.id = id}}).state; }
    ib_ucm_event_resp event() { return run(ucm::GetEvent{}); }

    Handle listen() {
        const Handle id = create();
        run(ucm::Listen{{.service_id = base::big_endian(service_id), .id = id}});
        return id;
    }

    // On a new id. Both CM time-outs are 64 ms.
    ucm::SendReq request() {
        return {{.id = create(),
                 .qpn = ++last_qpn,
                 .qp_type = IBV_QPT_RC,
                 .sid = base::big_endian(service_id),
                 .primary_path = ucm::address_of(&path),
                 .remote_cm_response_timeout = 14,
                 .local_cm_response_timeout = 14,
                 .max_cm_retries = 15}};
    }

    ucm::SendSidrReq lookup() {
        return {{create(), 64, base::big_endian(service_id), 0, ucm::address_of(&path), 0, 0, 15}};
    }

    std::vector<AddressedMessage> sent() { return broker.machine().take_datagrams(); }

    // From the other host of the pair.
    [[nodiscard]] MadAddress arrival() const { return {.port = 1, .remote_lid = lid_of(peer(), 1), .sl = 3}; }
    void receive(const CmMessage& message) { receive(message, arrival()); }
    void receive(const CmMessage& message, const MadAddress& from) {
        broker.receive(from, encode(message, standard_class));
    }
    [[nodiscard]] uint8_t peer() const { return number == 1 ? 2 : 1; }

    uint8_t number;
    Broker broker;
    ClientId client = *broker.attach(1000, false);
    Path path = path_between(number, peer());
    uint32_t last_qpn = number << 16U;
    ucm::Response response;
};

// Two hosts, of which the second listens.
struct Pair {
    explicit Pair(const Limits& limits = {}) : server(2, limits) {}

    void deliver() {
        for (int round = 0; round < 3; ++round) {
            for (const AddressedMessage& datagram : client.sent()) {
                server.receive(datagram.message);
            }
            for (const AddressedMessage& datagram : server.sent()) {
                client.receive(datagram.message);
            }
        }
    }

    void pass(Duration time) {
        now += time;
        client.broker.advance(now);
        server.broker.advance(now);
    }

    ib_ucm_event_resp request(const ucm::SendReq& command) {
        active = command.id;
        client.run(command);
        deliver();
        const ib_ucm_event_resp event = server.event();
        passive = event.id;
        return event;
    }

    ib_ucm_event_resp accept(ucm::SendRep command = {}) {
        command.id = passive;
        command.qpn = ++server.last_qpn;
        server.run(command);
        deliver();
        return client.event();
    }

    void confirm() {
        client.run(ucm::SendRtu{{.id = active}});
        deliver();
        server.event();
    }

    void connect() {
        request(client.request());
        accept();
        confirm();
    }

    Host client{1};
    Host server;
    Handle listener = server.listen();
    Handle active = 0;
    Handle passive = 0;
    Time now{};
};

}  // namespace hawser::ibcmd::test
