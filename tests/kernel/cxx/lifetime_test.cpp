#include <algorithm>
#include <random>

#include "cards/needs.hpp"
#include "kernel/cxx/allocation.hpp"
#include "kernel/cxx/disturbance.hpp"
#include "kernel/cxx/fixtures.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

// Everything a program can hold, taken `steps` steps into a connection's life.
struct Holdings {
    explicit Holdings(int steps) {
        const std::string address = fresh_address();
        const std::function<void()> life[] = {
            [&] { listener = listen(*loop, address, plenty).get(); },
            [&] { connecting = connect(*loop, address, plenty); },
            [&] { loop->process(); },
            [&] { request = listener.next(plenty).get(); },
            [&] { server = *request->prepare(); },
            [&] { memory = *server.allocate(100), receiving = server.receive(memory, plenty); },
            [&] { accepting = server.accept(plenty); },
            [&] { client = connecting.get(); },
            [&] { closing = client.close(plenty); },
        };
        std::for_each_n(life, steps, [](const auto& step) { step(); });
    }

    void destroy_in_some_order(std::mt19937& random) {
        std::function<void()> parts[] = {
            [&] { loop.reset(); },    [&] { listener = {}; },  [&] { connecting = {}; },
            [&] { request.reset(); }, [&] { server = {}; },    [&] { client = {}; },
            [&] { memory = {}; },     [&] { receiving = {}; }, [&] { accepting = {}; },
            [&] { closing = {}; },
        };
        std::shuffle(std::begin(parts), std::end(parts), random);
        for (const auto& part : parts) {
            part();
            if (loop && random() % 2 == 0) {
                loop->process();
            }
        }
    }

    std::optional<Loop> loop{std::in_place};
    Listener listener;
    Operation<Connection> connecting;
    std::optional<Request> request;
    Connection server;
    Connection client;
    Memory memory;
    Operation<size_t> receiving;
    Operation<> accepting;
    Operation<> closing;
};

}  // namespace

TEST_WITHIN(anything_can_be_destroyed_in_any_state_and_order, 120) {
    allow_deregistering_memory_in_use();
    std::make_unique<Holdings>(9).reset();  // makes what a process keeps for good
    expect_nothing_left();
    const int descriptors = open_descriptors();
    std::mt19937 random{4};
    for (int round = 0; round < 27; ++round) {
        Holdings holdings{1 + round % 9};
        const Stopwatch watch;
        holdings.destroy_in_some_order(random);
        assert_in_range(watch.milliseconds(), 0, 3000);
    }
    expect_nothing_left();
    assert_true(eventually([&] { return open_descriptors() == descriptors; }));
}

TEST(a_callback_may_destroy_its_own_connection) {
    Loop loop;
    auto pair = std::make_unique<Pair>(loop);
    const Memory memory = *pair->server.allocate(100);
    std::string seen;
    pair->server.receive(memory, plenty).then([&](const Result<size_t>& size) {
        seen += std::to_string(*size), pair.reset();
    });
    pair->server.receive(memory, plenty).then([&](const Result<size_t>& size) {
        seen += size.error().cause();
    });
    pair->client.send(memory.slice(97), plenty).then([](const Result<>&) {});
    assert_true(loop.finish(plenty));
    assert_string_equal(seen.c_str(), "3it was cancelled");
}

TEST(steady_traffic_allocates_nothing) {
    Loop loop;
    Pair pair{loop};
    const Memory memory = *pair.server.allocate(128);
    const std::stop_source stop;
    long before = 0;
    for (int round = 0; round < 100; ++round) {
        before = round == 1 ? allocations_so_far() : before;
        auto receiving = pair.server.receive(memory.slice(64), {plenty, stop.get_token()});
        pair.client.send(memory.slice(0, 64), plenty).then([](const Result<>& sent) { *sent; });
        assert_true(receiving.get() == 64 && loop.finish(plenty));
    }
    assert_int_equal(allocations_so_far(), before);
}

TEST(a_killed_peer_ends_every_wait) {
    const std::string address = fresh_address();
    const Baton listening;
    Child peer{[&] {
        Loop loop;
        Listener listener = listen(loop, address, plenty).get();
        listening.post();
        const Connection connection = listener.next(plenty).get().accept(plenty).get();
        pause();
    }};
    listening.wait();
    Loop loop;
    Connection connection = connect(loop, address, plenty).get();
    const Memory memory = *connection.allocate(100);
    auto receiving = connection.receive(memory, plenty);
    auto completion = connection.next_completion(plenty);
    peer.kill();
    expect_error(receiving.wait(), std::errc::connection_reset, "its program ended");
    expect_error(completion.wait(), std::errc::connection_reset);
    connection.closed(plenty).get();
}

TEST(a_forked_child_can_drop_its_copies_without_harm) {
    auto loop = std::make_unique<Loop>();
    auto pair = std::make_unique<Pair>(*loop);
    Memory memory = *pair->server.allocate(100);
    auto receiving = pair->server.receive(memory.slice(50), plenty);
    Child{[&] {
        expect_error(pair->client.send({}, plenty).wait(), std::errc::permission_denied, "forked");
        receiving = {};
        pair.reset();
        memory = {};
        loop.reset();
    }}.join();
    pair->client.send(fill(memory, "alive"), plenty).get();
    assert_true(memory.slice(50, receiving.get()).chars() == "alive");
}

// The threads share a protection domain, which comes and goes with their connections.
TEST(signals_forks_cancelling_and_other_threads_memory_spoil_no_transfer) {
    const auto work = [](const std::stop_token& stop, std::atomic<int>& steps) {
        for (Loop loop;;) {
            Pair pair{loop};
            const Memory memory = *pair.server.allocate(100);
            for (int count = 0; count < 30; ++count) {
                const std::string text = std::to_string(++steps);
                auto receiving = pair.server.receive(memory.slice(50), {plenty, stop});
                auto sending = pair.client.send(fill(memory, text), plenty);
                const Result<size_t> size = receiving.wait();
                if (!size) {
                    expect_error(size, std::errc::operation_canceled);
                    return;
                }
                assert_true(memory.slice(50, *size).chars() == text);
                sending.get();  // dropping it before its acknowledgement would end the connection
            }
        }
    };
    disturb(work, [] { Device::all()->front().allocate(100).value(); });
    expect_nothing_left();
}
