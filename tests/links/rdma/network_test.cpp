// Needs root: spoils the network, and removes devices and addresses.
#include <thread>

#include "links/traffic.hpp"
#include "support/neighbour_change.hpp"
#include "support/netem.hpp"

using namespace hawser;
using namespace hawser::test;

TEST(a_cut_is_noticed_on_an_idle_link_within_the_default_time) {
    Pair<Messages> pair;
    pair.client.check(ample).get();
    const Netem cut{"loss 100%"};
    const Stopwatch watch;
    assert_fails(pair.client.closed(ample).wait(), host_unreachable);
    assert_fails(pair.server.receive(ample).wait(), host_unreachable);
    assert_in_range(watch.milliseconds(), 0, 7500 + 1500);
}

TEST(a_lost_probe_does_not_end_a_link_with_the_shortest_peer_timeout) {
    Pair<Messages> pair{LinkOptions{}.peer_timeout(100ms), LinkOptions{}.peer_timeout(1h)};  // one end probes
    for (int round = 0; round < 3; ++round) {
        // This model loses the first packet, and then moves for good to a state that loses none.
        const Netem lossy{"loss gemodel 100% 0% 0% 100%"};
        assert_fails(pair.client.closed(500ms).wait(), timed_out);
        assert_true(pair.server.is_open());
        assert_contains(shell("tc -s qdisc show"), "(dropped 1,");
    }
    const Netem cut{"loss 100%"};
    const Stopwatch watch;
    assert_fails(pair.client.closed(ample).wait(), host_unreachable);
    assert_in_range(watch.milliseconds(), 0, 1500);
}

TEST(the_device_repeats_a_lost_packet_before_the_peer_is_given_up) {
    if (on_iwarp()) {
        skip_test("TCP has its own timer");
    }
    Pair<Messages> pair{LinkOptions{}.peer_timeout(700ms)};
    const long before = device_counter("completer_retry_err");
    const Netem cut{"loss 100%"};
    assert_fails(pair.client.closed(ample).wait(), host_unreachable);
    assert_fails(pair.server.closed(ample).wait(), host_unreachable);
    assert_in_range(device_counter("completer_retry_err") - before, 4, 40);
}

TEST(a_link_survives_a_momentary_neighbour_change) {
    if (on_iwarp()) {
        skip_test("only RoCE watches the neighbour table");
    }
    Pair<Messages> pair;
    change_neighbour_and_back();
    assert_fails(pair.client.closed(200ms).wait(), timed_out);
    pair.client.send("alive", ample).get();
    assert_true(pair.server.receive(ample).get().chars() == "alive");
}

TEST(a_cut_ends_every_wait_of_a_busy_stream) {
    Pair<Stream> pair{LinkOptions{}.peer_timeout(1s)};
    Region offered = *pair.server.allocate(mib, RemoteAccess::read);
    const Data data = pattern(32 * mib);
    Data room(data.size());
    Data copy(mib);
    // The device may finish a whole send by itself while the cut is being made.
    std::vector<Operation<>> sends;
    for (size_t at = 0; at < data.size(); at += mib) {
        sends.push_back(pair.client.send(std::span{data}.subspan(at, mib), forever));
    }
    auto receiving = pair.server.receive_all(room, forever);
    while (pair.client.stats().direct_bytes == 0) {
        pair.loop.run(1ms);
    }
    const Netem cut{"loss 100%"};
    const Stopwatch watch;
    auto reading = pair.client.read(copy, offered.remote(), forever);
    auto checking = pair.server.check(forever);
    auto closing = pair.client.close(forever);
    for (Operation<>* operation : {&sends.back(), &reading, &checking, &closing}) {
        assert_fails(operation->wait(), host_unreachable);
    }
    assert_pattern({room.data(), error_of(receiving.wait()).transferred()}, 0, 0);
    assert_in_range(watch.milliseconds(), 0, 5000);
}

TEST(closing_across_a_cut_never_claims_delivery) {
    Pair<Messages> pair;
    const Netem cut{"loss 100%"};
    pair.client.send("lost", ample).get();
    assert_fails(pair.client.close(300ms).wait(), timed_out);
}

TEST(connecting_across_a_cut_ends_at_its_deadline) {
    const Netem cut{"loss 100%"};
    Loop loop;
    assert_fails(Stream::connect(loop, at_port(1), 300ms, from_b()).wait(), timed_out);
}

TEST(a_sender_that_is_cut_off_is_fenced_before_its_block_is_used_again) {
    Loop loop;
    Data memory(1000);
    const LinkOptions options = LinkOptions{}.peer_timeout(1s);
    BlockReceiver receiver =
        BlockReceiver::listen(loop, any_port(), Ring::divide(memory, 1), ample, options).get();
    BlockSender sender =
        BlockSender::connect(loop, receiver.local_address().to_string(), "", ample, from_b()).get();
    const Data data = pattern(1000);
    Operation<> writing;
    {
        const Netem cut{"loss 100%"};
        writing = sender.write(data, ample);
        assert_contains(error_of(receiver.receive(ample).wait()).cause(), "sender 0 was lost at block 0");
    }
    assert_false(sender.finish(ample).wait().has_value());  // its device has tried again meanwhile
    assert_true(memory == Data(1000));
}

namespace {

void cross_blocks(const LinkOptions& options) {
    Loop loop;
    Data memory(32 * kib);
    BlockReceiver receiver =
        BlockReceiver::listen(loop, any_port(), Ring::divide(memory, 2), ample, options).get();
    BlockSender sender =
        BlockSender::connect(loop, receiver.local_address().to_string(), "", ample, from_b(options)).get();
    const Data data = pattern(256 * kib);
    const auto writing = sender.write(data, ample);
    auto finishing = sender.finish(ample);
    for (size_t at = 0; at < data.size(); at += 16 * kib) {
        const Block block = receiver.receive(ample).get();
        assert_int_equal(block.size(), 16 * kib);
        assert_pattern(block.bytes(), at, 0);
    }
    finishing.get();
}

}  // namespace

TEST(traffic_survives_loss_delay_and_reordering) {
    // Soft-RoCE repairs a loss only at a time-out, which is about a second unless it is set.
    const LinkOptions options =
        LinkOptions{}.direct_threshold(16 * kib).connection(Options{}.ack_timeout(14));
    for (const char* rule : {"loss 1%", "delay 3ms 1ms reorder 10% duplicate 1%"}) {
        const Netem spoilt{rule};
        cross_traffic<Stream>(options, {128 * kib, 40'000});
        cross_traffic<Messages>(options, {128 * kib, 40'000});
        cross_blocks(options);
    }
}

TEST(a_removed_address_leaves_no_wait_hanging) {
    shell("ip addr add 192.0.2.77/24 dev veth0");
    Loop loop;
    const LinkOptions options = LinkOptions{}.peer_timeout(1s);
    if (!on_iwarp()) {
        shell("ip neigh replace 192.0.2.77 lladdr $(cat /sys/class/net/veth0/address) dev veth1");
    }
    Result<MessageListener> listener = MessageListener{};
    assert_true(eventually([&] {
        listener = Messages::listen(loop, "192.0.2.77:0", ample, options).wait();
        return listener.has_value();
    }));
    Messages client =
        Messages::connect(loop, listener->local_address().to_string(), ample, from_b(options)).get();
    Messages server = listener->accept(ample).get();
    shell("ip addr del 192.0.2.77/24 dev veth0");
    const Stopwatch watch;
    for (Messages* end : {&client, &server}) {
        const Error error = error_of(end->receive(ample).wait());
        // A device may refuse to send from no address, and flush the receives before it says why.
        if (end == &client || (error != std::errc::io_error && error != std::errc::connection_reset)) {
            assert_fails(Result<>{error}, host_unreachable);
        }
    }
    assert_in_range(watch.milliseconds(), 0, 5000);
}

namespace {

void replug_first_device() {
    replug(on_iwarp() ? "siw0" : "rxe0");
}

// The kernel may end a connection before it says why.
void expect_removal(const Error& error) {
    if (error != std::errc::no_such_device && error != std::errc::connection_reset) {
        fail_test("%s", error.message().c_str());
    }
}

void await_first_device() {
    Loop loop;
    assert_true(eventually([&] { return Stream::listen(loop, any_port()).wait().has_value(); }));
}

}  // namespace

// The loop reads both events in one turn, and returns to the program before the link has heard.
TEST(a_link_may_be_used_just_as_its_device_is_removed) {
    std::jthread unplugging;
    {
        Pair<Messages> pair;
        MessageListener listener = Messages::listen(pair.loop, any_port()).get();
        auto accepting = listener.accept(ample);
        pair.loop.process();
        unplugging = std::jthread{replug_first_device};
        assert_true(eventually([] { return kernel_resources("cm_id") <= 1; }));
        assert_fails(accepting.wait(), no_such_device);
        (void)pair.server.post("too late");
        expect_removal(error_of(pair.server.closed(ample).wait()));
    }
    unplugging.join();
    await_first_device();
}

TEST(a_removed_device_ends_every_wait_and_serves_again_once_it_is_back) {
    std::jthread unplugging;
    {
        Pair<Stream> pair;
        MessageListener listener = Messages::listen(pair.loop, any_port()).get();
        Data memory(1000);
        BlockReceiver ring = BlockReceiver::listen(pair.loop, any_port(), Ring::divide(memory, 2)).get();
        const Region outlives_the_device = *pair.server.allocate(4096, RemoteAccess::write);
        const Data data = pattern(8 * mib);
        auto sending = pair.server.send(data, ample);
        auto receiving = pair.server.receive(memory, ample);
        unplugging = std::jthread{replug_first_device};
        assert_fails(listener.accept(ample).wait(), no_such_device);
        assert_fails(ring.receive(ample).wait(), no_such_device);
        for (const Error& error : {error_of(sending.wait()), error_of(receiving.wait()),
                                   error_of(pair.client.closed(ample).wait())}) {
            expect_removal(error);
        }
        fill_pattern(outlives_the_device.bytes(), 0, 0);
    }
    unplugging.join();
    await_first_device();
    Pair<Messages> again;
    again.client.send("back", ample).get();
    assert_true(again.server.receive(ample).get().chars() == "back");
}
