// The carrier `any` on a host that has RDMA.
#include "links/links.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

LinkOptions over(Carrier carrier) {
    return LinkOptions{}.carrier(carrier);
}

void assert_carried_by(Carrier carrier, Messages& client, Messages& server) {
    assert_true(client.carrier() == carrier && server.carrier() == carrier);
    client.send("hello", ample).get();
    assert_true(server.receive(ample).get().chars() == "hello");
}

}  // namespace

TEST(any_prefers_rdma) {
    Pair<Messages> pair{over(Carrier::any)};
    assert_carried_by(Carrier::rdma, pair.client, pair.server);
}

TEST(any_falls_back_to_a_server_that_has_only_tcp_and_says_why) {
    Pair<Messages> pair{over(Carrier::any), over(Carrier::tcp)};
    assert_carried_by(Carrier::tcp, pair.client, pair.server);
    assert_contains(pair.client.carrier_reason(), "RDMA");
    assert_int_equal(kernel_resources("qp") + kernel_resources("mr"), 0);
}

TEST(a_listener_for_any_takes_both_on_one_port) {
    if (on_iwarp()) {
        skip_test("soft iWARP takes the TCP port itself");
    }
    Loop loop;
    MessageListener listener = Messages::listen(loop, any_port(), ample, over(Carrier::any)).get();
    for (const Carrier carrier : {Carrier::tcp, Carrier::rdma}) {
        Messages client =
            Messages::connect(loop, listener.local_address().to_string(), ample, from_b(over(carrier))).get();
        Messages server = listener.accept(ample).get();
        assert_carried_by(carrier, client, server);
    }
}

TEST(any_works_on_loopback) {
    Loop loop;
    MessageListener listener = Messages::listen(loop, "127.0.0.1:0", ample, over(Carrier::any)).get();
    Messages client =
        Messages::connect(loop, listener.local_address().to_string(), ample, over(Carrier::any)).get();
    Messages server = listener.accept(ample).get();
    assert_carried_by(client.carrier(), client, server);
}

TEST(rdma_alone_never_falls_back) {
    Loop loop;
    const MessageListener listener = Messages::listen(loop, any_port(), ample, over(Carrier::tcp)).get();
    assert_false(
        Messages::connect(loop, listener.local_address().to_string(), 2s, from_b()).wait().has_value());
}
