// Needs root, and removes rxe1 or siw0.
#include <rdma/rdma_cma.h>

#include <ctime>
#include <thread>

#include "kernel/cxx/fixtures.hpp"
#include "support/crowded_ports.hpp"
#include "support/netem.hpp"
#include "support/silent_server.hpp"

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

TEST(a_connect_whose_packets_are_lost_keeps_its_deadline) {
    Loop loop;
    const Pair warm_up{loop};
    const Listener listener = listen(loop, fresh_address(), plenty).get();
    const std::string link = on_iwarp() ? "lo" : "veth1";
    shell("tc qdisc add dev " + link + " root netem loss 100%");
    const Stopwatch watch;
    const Result<Connection> lost =
        connect(loop, listener.local_address().to_string(), 300ms, Options{}.source(address_b())).wait();
    const long taken = watch.milliseconds();
    shell("tc qdisc del dev " + link + " root");
    expect_error(lost, std::errc::timed_out, "does not answer");
    assert_in_range(taken, 300, 2500);
}

// The kernel repeats an accept for about 70 s.
TEST_WITHIN(a_close_ends_when_the_accept_before_it_goes_unanswered, 180) {
    if (on_iwarp()) {
        skip_test("iWARP does not confirm an accept");
    }
    Loop loop;
    Listener listener = listen(loop, fresh_address(), plenty).get();
    const auto connecting =
        connect(loop, listener.local_address().to_string(), forever, Options{}.source(address_b()));
    Connection server = listener.next(plenty).get().prepare().value();
    const Netem cut{"loss 100%"};
    const auto accepting = server.accept(forever);
    auto closing = server.close(forever);
    assert_true(closing.ready_within(150s));
    assert_false(closing.wait().has_value());
}

TEST(sends_stay_whole_and_in_order_through_loss_delay_and_reordering) {
    Loop loop;
    const Options hasty = Options{}.ack_timeout(14);
    Pair pair{loop, Options{hasty}.source(address_b()), hasty};
    constexpr size_t size = 5000;
    const Memory in = *pair.server.allocate(size);
    const Memory out = *pair.client.allocate(size);
    const Netem spoilt{"loss 3% delay 3ms 1ms reorder 10% duplicate 2%"};
    for (char letter = 'a'; letter <= 'z'; ++letter) {
        const std::string text(size, letter);
        auto receiving = pair.server.receive(in, plenty);
        pair.client.send(fill(out, text), plenty).get();
        assert_true(in.slice(0, receiving.get()).chars() == text);
    }
}

TEST(a_send_from_an_address_that_has_gone_is_not_blamed_on_the_peer) {
    shell("ip address add 192.0.2.51/24 dev veth1");
    Loop loop;
    assert_true(eventually([&] { return listen(loop, "192.0.2.51:0", plenty).wait().has_value(); }));
    shell("ip neigh replace 192.0.2.51 lladdr $(cat /sys/class/net/veth1/address) dev veth0");
    Pair pair{loop, Options{}.source("192.0.2.51").ack_timeout(12).retry_count(2)};
    shell("ip address delete 192.0.2.51/24 dev veth1");
    const Error error = pair.client.send({}, plenty).wait().error();
    assert_contains(error.cause(), "192.0.2.51 is not an address of this machine");
}

TEST(a_removed_address_ends_its_waits_and_serves_again_once_back) {
    const auto change = [](const char* how) {
        shell(std::string{"ip address "} + how + " 192.0.2.50/24 dev veth0");
    };
    Loop loop;
    const std::string address = fresh_address("192.0.2.50");
    Listener listener;
    change("add");
    assert_true(eventually([&] {  // the device learns of it a moment later
        auto listening = listen(loop, address, plenty).wait();
        return listening && (listener = *std::move(listening), true);
    }));
    auto connecting = connect(loop, address, plenty, Options{}.ack_timeout(12).retry_count(2));
    Connection server = listener.next(plenty).get().accept(plenty).get();
    Connection client = connecting.get();
    // The send below may arrive, though no acknowledgement can leave an address that has gone.
    const auto may_arrive = server.receive({}, plenty);
    auto receiving = server.receive({}, 2s);

    change("delete");
    const Stopwatch watch;
    expect_error(client.send({}, plenty).wait(), std::errc::host_unreachable, "stopped answering");
    assert_false(receiving.wait().has_value());
    expect_error(connect(loop, address, 300ms).wait(), std::errc::timed_out, "192.0.2.50 does not answer");
    assert_contains(listen(loop, "192.0.2.50:0", plenty).wait().error().cause(),
                    "not an address of this machine");
    client = {};
    server = {};
    assert_in_range(watch.milliseconds(), 0, 10'000);

    // veth1 would answer the pending ARP query, and rdma_cm ends a connection whose peer's MAC changes.
    shell("ip neigh flush to 192.0.2.50");
    change("add");
    auto next = listener.next(plenty);
    while (!next.ready_within(50ms)) {
        if (connecting.ready()) {
            connecting = connect(loop, address, plenty);
        }
    }
    server = next.get().accept(plenty).get();
    connecting.get().close(plenty).get();
    change("delete");
}

TEST(a_change_of_user_is_named_and_the_loop_does_not_spin) {
    Loop loop;
    Pair pair{loop};
    assert_int_equal(rdma_disconnect(pair.client.native_id()), 0);  // for an event that can't be read
    assert_ok(seteuid(65534));
    expect_error(connect(loop, fresh_address(), plenty).wait(), std::errc::permission_denied,
                 "change of user");
    const std::clock_t before = std::clock();
    expect_error(pair.server.closed(1s).wait(), std::errc::timed_out);
    assert_in_range(std::clock() - before, 0, CLOCKS_PER_SEC / 2);
    assert_ok(seteuid(0));
}

TEST(a_loopback_listener_takes_no_request_for_another_address) {
    shell("rdma link add rxe_lo type rxe netdev lo");
    Child{[] {
        Loop loop;
        Listener listener = listen(loop, "127.0.0.1:0", plenty).get();
        const Address outside = Address::parse(address_a())->with_port(listener.local_address().port());
        expect_error(connect(loop, outside.to_string(), plenty, Options{}.source(address_b())).wait(),
                     std::errc::connection_refused);
        expect_error(listener.next(10ms).wait(), std::errc::timed_out);
    }}.join();
    shell("rdma link delete rxe_lo");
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
        auto connecting = connect(loop, listener.local_address().to_string(), plenty);
        Request unanswered = listener.next(plenty).get();
        auto next = listener.next(plenty);
        auto datagram = datagrams.receive(bytes, plenty);
        unplugging = std::jthread{[] { replug("rxe1"); }};
        expect_error(next.wait(), std::errc::no_such_device, "was removed");
        expect_error(datagram.wait(), std::errc::no_such_device, "was removed");
        const Error ended = receiving.wait().error();  // whichever end hears first tells the other
        assert_true(ended == std::errc::no_such_device || ended == std::errc::connection_reset);
        assert_false(connecting.wait().has_value());
        assert_true(eventually([&] { return loop.process(), kernel_resources("cm_id") == 0; }));
        assert_contains(unanswered.accept(plenty).wait().error().message(), "was removed");
    }
    unplugging.join();
    Loop loop;
    assert_true(
        eventually([&] { return listen(loop, fresh_address(address_b()), plenty).wait().has_value(); }));
    const Pair again{loop, {}, {}, address_b()};
}

TEST(device_removal_does_not_wait_for_an_open_iwarp_request) {
    const SilentServer server;
    std::jthread unplugging;
    long taken = 0;
    {
        Loop loop;
        Operation<size_t> receiving;  // which can fail only once the QP is out of service
        const Options eager = Options{}.before_connect([&](Connection& early) {
            receiving = early.receive({}, plenty);
            return Result<>{};
        });
        auto connecting =
            connect(loop, Address::parse(address_a())->with_port(server.port).to_string(), plenty, eager);
        assert_true(eventually([&] { return loop.process(), server.has_client(); }));
        const Stopwatch watch;
        unplugging = std::jthread{[] { replug("siw0"); }};
        expect_error(connecting.wait(), std::errc::no_such_device, "was removed");
        expect_error(receiving.wait(), std::errc::no_such_device, "was removed");
        loop.process();
        taken = watch.milliseconds();
    }
    unplugging.join();
    assert_in_range(taken, 0, 5000);
    Loop loop;
    const Pair again{loop};
}

TEST(an_iwarp_connect_passes_over_ports_that_tcp_is_using) {
    Loop loop;
    const CrowdedPorts crowded;
    for (int round = 0; round < CrowdedPorts::rounds; ++round) {
        Pair pair{loop};
        pair.server.close(plenty).get();
    }
}

TEST(a_forked_child_leaves_an_open_iwarp_request_to_its_parent) {
    const SilentServer server;
    Loop loop;
    auto connecting = connect(loop, Address::parse(address_a())->with_port(server.port).to_string(), plenty);
    assert_true(eventually([&] { return loop.process(), server.has_client(); }));
    Child{[&] {
        connecting = {};
        _exit(0);
    }}.join();
    assert_false(connecting.ready_within(50ms));
    assert_int_equal(kernel_resources("qp"), 1);
}
