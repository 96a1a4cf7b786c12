// What the two fuzz targets for hawser-ibcmd share: ids in many states, and the checks.
#pragma once

#include <cstdlib>

#include "unit/ibcm/hosts.hpp"

namespace hawser::ibcmd::test {

inline void must(bool holds) {
    if (!holds) {
        std::abort();
    }
}

struct BusyPair : Pair {
    static constexpr Handle ids_on_each_side = 6;

    BusyPair()
        : Pair{{.ids = {12, 12, 12}, .unread_events = {16, 16, 16}, .unread_requests_per_listener = 3}} {
        connect();
        connect();
        client.run(ucm::SendDreq{{.id = active}});
        deliver();
        server.event();
        request(client.request());
        accept();
        request(client.request());
        client.run(client.lookup());
        client.create();
        deliver();
        server.event();
    }

    // Whatever has happened, the clients' leaving must in time free everything.
    void check_teardown() {
        for (Host* host : {&client, &server}) {
            host->broker.detach(host->client);
            for (const AddressedMessage& datagram : host->sent()) {
                must(decode(encode(datagram.message, standard_class), standard_class).has_value());
            }
        }
        for (int resend = 0; resend <= 16; ++resend) {
            pass(longest_orphan_interval);
        }
        for (Host* host : {&client, &server}) {
            must(host->broker.machine().holds_nothing() && host->broker.unread_events() == 0);
        }
    }
};

}  // namespace hawser::ibcmd::test
