// A loop that always has work still serves everything else. The tests count callbacks, and not time.
#include "links/links.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

// Keeps thousands of messages going round one link.
struct Flood {
    explicit Flood(std::function<void()> at_the_thousandth) {
        pair.client.on_message([this](Message message) { pair.client.post(message.bytes()).value(); });
        pair.server.on_message([this, act = std::move(at_the_thousandth)](Message message) {
            pair.server.post(message.bytes()).value();
            if (++calls == 1000) {
                act();
            }
        });
        for (int count = 0; count < 5000; ++count) {
            pair.client.post("flood").value();
        }
    }

    Pair<Messages> pair;
    int calls = 0;
};

}  // namespace

TEST(a_stop_request_ends_a_busy_run_within_a_turn) {
    std::stop_source stop;
    Flood flood{[&] { stop.request_stop(); }};
    flood.pair.loop.run({ample, stop.get_token()});
    assert_in_range(flood.calls, 1000, 1000 + 32);
}

TEST(a_stop_request_cancels_a_wait_on_a_busy_loop_within_two_turns) {
    std::stop_source stop;
    Flood flood{[&] { stop.request_stop(); }};
    assert_fails(flood.pair.loop.sleep({ample, stop.get_token()}).wait(), operation_canceled);
    assert_in_range(flood.calls, 1000, 1000 + 64);
}

TEST(a_busy_loop_runs_a_posted_callback_within_two_turns) {
    int calls_by_then = 0;
    Flood flood{[&] {
        flood.pair.loop.post([&] {
            calls_by_then = flood.calls;
            flood.pair.loop.stop();
        });
    }};
    flood.pair.loop.run(ample);
    assert_in_range(calls_by_then, 1000, 1000 + 64);
}

TEST(links_with_unread_messages_take_turns) {
    Loop loop;
    MessageListener listener = Messages::listen(loop, any_port()).get();
    std::array<Messages, 3> clients;
    std::array<Messages, 3> servers;
    for (size_t link = 0; link < clients.size(); ++link) {
        clients[link] = Messages::connect(loop, listener.local_address().to_string(), ample, from_b()).get();
        servers[link] = listener.accept(ample).get();
        clients[link].cork();
        for (int count = 0; count < 500; ++count) {
            clients[link].post("x").value();
        }
        clients[link].close(ample).get();
        servers[link].closed(ample).get();
    }
    std::array<int, 3> calls{};
    for (size_t link = 0; link < servers.size(); ++link) {
        servers[link].on_message([&, link](Message) {
            ++calls[link];
            assert_in_range(std::ranges::max(calls) - std::ranges::min(calls), 0, 64);
        });
    }
    drive_until(loop, [&] { return std::ranges::min(calls) == 500; });
}

TEST(the_calls_that_never_wait_run_no_callback) {
    Pair<Stream> pair{LinkOptions{}.buffer_count(2)};
    int calls = 0;
    pair.loop.post([&] { ++calls; });
    pair.loop.sleep(0s).then([&](const Result<>&) { ++calls; });
    Data room(100 * kib);
    assert_fails(pair.server.try_receive(room), operation_would_block);
    assert_in_range(*pair.client.try_send(room), 1, room.size() - 1);
    assert_true(eventually([&] { return pair.server.has_data(); }));
    pair.server.try_receive(room).value();
    assert_int_equal(calls, 0);
    drive_until(pair.loop, [&] { return calls == 2; });
}
