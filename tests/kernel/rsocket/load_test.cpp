#include "support/load.hpp"

#include "sockets.hpp"

using namespace hawser::test;

TEST_WITHIN(two_thousand_connections_leave_memory_and_descriptors_flat, 600) {
    const Listener listener = rs.listener();
    expect_flat_footprint(2000, 16384, [&] {
        const int client = rs.connected(listener.address);
        const int server = rs.accepted(listener);
        rs.put(client, "once");
        assert_ok(rclose(client));
        assert_bytes(rs.take_rest(server), "once");
        assert_ok(rclose(server));
    });
    assert_true(eventually([] { return kernel_resources("qp") + kernel_resources("mr") == 0; }));
}
