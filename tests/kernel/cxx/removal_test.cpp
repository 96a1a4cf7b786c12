// Needs root, and removes rxe1.
#include <thread>

#include "kernel/cxx/fixtures.hpp"

using namespace hawser;
using namespace hawser::test;

TEST(a_cut_link_fails_a_send_and_close_keeps_its_deadline) {
    Loop loop;
    Pair pair{loop, Options{}.source(address_b()).ack_timeout(12).retry_count(2)};
    shell("tc qdisc add dev veth1 root netem loss 100%");
    const Result<> sent = pair.client.send({}, plenty).wait();
    const Result<> closed = pair.server.close(200ms).wait();
    shell("tc qdisc del dev veth1 root");
    expect_error(sent, std::errc::host_unreachable, "stopped answering");
    expect_error(pair.client.closed(plenty).wait(), std::errc::host_unreachable);
    expect_error(closed, std::errc::timed_out, "did not answer");
}

TEST(device_removal_ends_every_wait) {
    std::jthread unplugging;
    {
        Loop loop;
        Pair pair{loop, {}, {}, address_b()};
        Listener listener = listen(loop, fresh_address(address_b()), plenty).get();
        DatagramEndpoint datagrams = open_datagram(loop, fresh_address(address_b()), plenty).get();
        const Memory memory = *pair.server.allocate(100);
        std::array<std::byte, 8> bytes{};
        auto receiving = pair.client.receive(memory, plenty);
        auto next = listener.next(plenty);
        auto datagram = datagrams.receive(bytes, plenty);
        unplugging =
            std::jthread{[] { shell("rdma link delete rxe1; rdma link add rxe1 type rxe netdev veth1"); }};
        expect_error(next.wait(), std::errc::no_such_device, "was removed");
        expect_error(datagram.wait(), std::errc::no_such_device, "was removed");
        const Error ended = receiving.wait().error();  // whichever end hears first tells the other
        assert_true(ended == std::errc::no_such_device || ended == std::errc::connection_reset);
    }
    unplugging.join();
    Loop loop;
    assert_true(
        eventually([&] { return listen(loop, fresh_address(address_b()), plenty).wait().has_value(); }));
    const Pair again{loop, {}, {}, address_b()};
}
