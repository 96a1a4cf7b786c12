// Connections and datagrams on a RoCE network that changes or is cut. Needs root.
#include <infiniband/verbs.h>

#include "kernel/cxx/fixtures.hpp"
#include "support/neighbour_change.hpp"
#include "support/netem.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

Options across() {
    return Options{}.source(address_b());
}

void expect_delivery(Connection& from, Connection& to) {
    const Memory in = *to.allocate(8);
    const Memory out = *from.allocate(8);
    auto receiving = to.receive(in, plenty);
    from.send(fill(out, "alive"), plenty).get();
    assert_true(in.slice(0, receiving.get()).chars() == "alive");
}

}  // namespace

TEST(a_connection_survives_a_momentary_neighbour_change) {
    Loop loop;
    Pair pair{loop, across().send_depth(1)};
    for (int round = 0; round < 3; ++round) {
        change_neighbour_and_back();
        loop.run(100ms);
        expect_delivery(pair.client, pair.server);
        expect_delivery(pair.server, pair.client);
    }
    expect_error(pair.client.next_completion(10ms).wait(), std::errc::timed_out);
}

TEST(a_probe_takes_none_of_the_send_depth) {
    Loop loop;
    Pair pair{loop, across().send_depth(1).ack_timeout(17)};
    auto receiving = pair.server.receive({}, plenty);
    Operation<> sending;
    {
        const Netem cut{"loss 100%"};
        change_neighbour_and_back();
        loop.run(100ms);
        sending = pair.client.send({}, plenty);
    }
    sending.get();
    assert_int_equal(receiving.get(), 0);
}

TEST(a_connect_survives_a_momentary_neighbour_change) {
    Loop loop;
    Listener listener = listen(loop, fresh_address(), plenty).get();
    auto connecting = connect(loop, listener.local_address().to_string(), plenty, across());
    Request request = listener.next(plenty).get();
    change_neighbour_and_back();
    assert_false(connecting.ready_within(200ms));
    Connection server = request.accept(plenty).get();
    Connection client = connecting.get();
    expect_delivery(client, server);
}

TEST(a_close_survives_a_momentary_neighbour_change) {
    Loop loop;
    Loop servers_loop;
    Listener listener = listen(servers_loop, fresh_address(), plenty).get();
    auto connecting = connect(loop, listener.local_address().to_string(), plenty, across());
    auto next = listener.next(plenty);
    assert_true(eventually([&] { return loop.process(), next.ready_within(5ms); }));
    auto accepting = next.get().accept(plenty);
    Connection client = connecting.get();
    Connection server = accepting.get();

    auto closing = client.close(plenty);
    change_neighbour_and_back();
    assert_false(closing.ready_within(200ms));
    server.closed(plenty).get();
    closing.get();
}

TEST(a_datagram_query_survives_a_momentary_neighbour_change) {
    Loop loop;
    Loop servers_loop;
    const DatagramEndpoint server = open_datagram(servers_loop, fresh_address(), plenty).get();
    DatagramEndpoint client = open_datagram(loop, fresh_address(address_b()), plenty).get();
    auto resolving = client.resolve(server.local_address().to_string(), plenty);
    assert_false(resolving.ready_within(500ms));
    change_neighbour_and_back();
    assert_false(resolving.ready_within(200ms));
    assert_true(eventually([&] { return servers_loop.process(), resolving.ready_within(5ms); }));
    assert_int_equal(resolving.get().qp_number(), server.native_qp()->qp_num);
}

TEST(a_changed_neighbour_that_does_not_answer_ends_an_idle_connection) {
    Loop loop;
    Pair pair{loop, across().ack_timeout(13)};
    const Netem cut{"loss 100%"};
    change_neighbour_and_back();
    expect_error(pair.client.closed(plenty).wait(), std::errc::host_unreachable, "stopped answering");
}

TEST(a_send_to_a_dead_host_fails_with_the_default_retry_count) {
    Loop loop;
    Pair pair{loop, across().ack_timeout(13)};
    const Netem cut{"loss 100%"};
    for (Connection* end : {&pair.client, &pair.server}) {
        expect_error(end->send({}, plenty).wait(), std::errc::host_unreachable, "stopped answering");
    }
}
