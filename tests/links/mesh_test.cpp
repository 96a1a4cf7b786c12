#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "kernel/cxx/disturbance.hpp"
#include "links/meshes.hpp"

using namespace hawser;
using namespace hawser::test;

TEST(both_dialling_at_once_yields_one_link) {
    Cluster cluster{2};
    auto first = Mesh::join(cluster.loop, cluster.nodes, 0, ample);
    auto second = Mesh::join(cluster.loop, cluster.nodes, 1, ample);
    cluster[0] = first.get();
    cluster[1] = second.get();
    assert_false(expect_event(cluster[0], Kind::up, 1).restarted);
    expect_event(cluster[1], Kind::up, 0);
    expect_failure(cluster[0].receive(1200ms).wait(), std::errc::timed_out);
    expect_failure(cluster[1].receive(0s).wait(), std::errc::timed_out);
    reclaim_spares(cluster.loop);
    cluster.run_until([] { return connections_held() == 2; });
}

TEST(messages_wait_for_a_node_that_starts_later) {
    for (const NodeId early : {0, 1}) {
        Cluster cluster{2};
        const NodeId late = 1 - early;
        cluster.start(early).send(late, "one", 0s).get();
        cluster[early].post(late, "").value();
        cluster.run_until(
            [&] { return cluster[early].status(late).error() == std::errc::connection_refused; });
        expect_failure(cluster[early].flush(10ms).wait(), std::errc::timed_out,
                       "not all was confirmed by node");
        expect_event(cluster.start(late), Kind::up, early);
        expect_event(cluster[late], Kind::message, early, "one");
        expect_event(cluster[late], Kind::message, early, "");
        cluster[early].flush(ample).get();
        cluster[early].status(late).value();
    }
}

TEST(messages_of_every_size_cross_both_ways) {
    for (const bool smallest : {false, true}) {
        const LinkOptions tiny = LinkOptions{}.buffer_size(128).buffer_count(2).max_message(3000);
        Cluster cluster{2, smallest ? MeshOptions{}.link(tiny).queue_size(1) : MeshOptions{}};
        link_two(cluster);
        const size_t limit = cluster[0].max_message();
        assert_int_equal(limit, smallest ? 3000 : 1 << 20);
        std::mt19937 random{5};
        std::string noise(65521, 0);
        std::generate(noise.begin(), noise.end(), random);
        while (noise.size() < limit + 100) {
            noise += noise;
        }
        std::vector<std::string_view> messages;
        std::vector<Operation<>> sends;
        for (size_t index = 0; index < 40; ++index) {
            messages.emplace_back(&noise[index], index == 20 ? limit : random() % (limit >> (2 + index % 9)));
            sends.push_back(cluster[0].send(1, messages.back(), ample));
            sends.push_back(cluster[1].send(0, messages.back(), ample));
        }
        for (const std::string_view message : messages) {
            expect_event(cluster[1], Kind::message, 0, message);
            expect_event(cluster[0], Kind::message, 1, message);
        }
        for (Operation<>& send : sends) {
            send.get();
        }
        expect_failure(cluster[0].post(1, {noise.data(), limit + 1}), std::errc::message_size);
        expect_failure(cluster[0].post(2, ""), std::errc::invalid_argument, "no node 2");
    }
}

TEST(a_restart_hands_back_what_the_program_never_had) {
    for (const NodeId sender : {0, 1}) {
        Cluster cluster{2};
        const NodeId other = 1 - sender;
        link_two(cluster);
        cluster[sender].post(other, "had").value();
        expect_event(cluster[other], Kind::message, sender, "had");
        cluster[sender].flush(other, ample).get();
        cluster[sender].post(other, "unread").value();
        auto flush = cluster[sender].flush(other, ample);
        assert_false(flush.ready_within(50ms));
        cluster[other] = {};
        assert_true(expect_event(cluster[sender], Kind::down, other).error.has_value());
        cluster[sender].post(other, "meanwhile").value();
        cluster.start(other);
        expect_event(cluster[sender], Kind::unconfirmed, other, "unread");
        assert_true(expect_event(cluster[sender], Kind::up, other).restarted);
        expect_failure(flush.wait(), std::errc::connection_reset, "came back");
        expect_event(cluster[other], Kind::up, sender);
        expect_event(cluster[other], Kind::message, sender, "meanwhile");
        cluster[sender].flush(other, ample).get();
    }
}

TEST(flush_and_close_fail_for_a_loss_that_the_program_has_not_seen) {
    Cluster cluster{2};
    link_two(cluster);
    cluster[0].post(1, "unread").value();
    cluster[1] = {};
    cluster.start(1);
    expect_failure(cluster[0].flush(ample).wait(), std::errc::connection_reset, "came back");
    expect_failure(cluster[0].flush(ample).wait(), std::errc::connection_reset, "came back");
    expect_failure(cluster[0].close(ample).wait(), std::errc::connection_reset, "came back");
    expect_event(cluster[0], Kind::down, 1);
    expect_event(cluster[0], Kind::unconfirmed, 1, "unread");
}

// With a queue this small, a confirmation is never held back to wait for company.
TEST(a_program_killed_as_it_receives_has_confirmed_nothing) {
    need_two_processes();
    Cluster cluster{2, MeshOptions{}.queue_size(1)};
    const Baton received;
    Child doomed{[&] {
        Loop loop;
        Mesh mesh = Mesh::join(loop, cluster.nodes, 1, ample, cluster.options).get();
        expect_event(mesh, Kind::up, 0);
        mesh.post(0, "ready").value();
        expect_event(mesh, Kind::message, 0, "fatal");
        received.post();
        pause();
    }};
    expect_event(cluster.start(0), Kind::up, 1);
    expect_event(cluster[0], Kind::message, 1, "ready");
    cluster[0].post(1, "fatal").value();
    auto flush = cluster[0].flush(ample);
    assert_false(flush.ready_within(300ms));
    received.wait();
    doomed.kill();
    expect_event(cluster[0], Kind::down, 1);
    cluster.start(1);
    expect_event(cluster[0], Kind::unconfirmed, 1, "fatal");
}

TEST(a_full_queue_makes_sends_wait_in_order) {
    Cluster cluster{1, MeshOptions{}.queue_size(1).link(LinkOptions{}.max_waiting(3))};
    Mesh& mesh = cluster.start(0);
    mesh.post(0, "a").value();
    expect_failure(mesh.post(0, "x"), std::errc::no_buffer_space);
    expect_failure(mesh.send(0, "x", 10ms).wait(), std::errc::timed_out, "not queued for node 0");
    std::stop_source stop;
    auto second = mesh.send(0, "b", ample);
    auto stopped = mesh.send(0, "x", stop.get_token());
    auto third = mesh.send(0, "c", ample);
    auto flush = mesh.flush(0, ample);
    expect_failure(mesh.send(0, "x", ample).wait(), std::errc::no_buffer_space);
    stop.request_stop();
    expect_failure(stopped.wait(), std::errc::operation_canceled);
    for (const char* text : {"a", "b", "c"}) {
        assert_false(flush.ready_within(0s));
        expect_event(mesh, Kind::message, 0, text);
    }
    flush.get();
    second.get();
    third.get();
    expect_failure(mesh.send(0, "x", stop.get_token()).wait(), std::errc::operation_canceled);
    expect_failure(mesh.receive(0s).wait(), std::errc::timed_out);
}

TEST(a_dead_node_holds_up_no_other) {
    Cluster cluster{3, MeshOptions{}.queue_size(1000)};
    link_two(cluster);
    std::array<int, 2> heard{};
    for (const NodeId node : {0, 1}) {
        cluster[node].on_event([&, node](const MeshEvent& event) {
            assert_true(event.message.chars() == std::to_string(heard[node]++));
        });
    }
    std::vector<NodeId> missed;
    for (int number = 0; number < 50; ++number) {
        const Result<> sent = cluster[0].broadcast(std::to_string(number), forever, &missed).wait();
        assert_true(missed == (number < 4 ? std::vector<NodeId>{} : std::vector<NodeId>{2}));
        assert_true(number < 4 ? sent.has_value() : sent.error() == std::errc::no_buffer_space);
    }
    cluster.run_until([&] { return heard[0] == 50 && heard[1] == 50; });
}

TEST(close_says_what_was_not_confirmed) {
    Cluster cluster{3};
    link_two(cluster);
    cluster[0].post(1, "arrives").value();
    auto closing = cluster[0].close(ample);
    expect_failure(cluster[0].post(1, ""), std::errc::not_connected);
    expect_event(cluster[1], Kind::message, 0, "arrives");
    closing.get();
    assert_contains(expect_event(cluster[1], Kind::down, 0).error->cause(), "has closed");

    cluster[1].post(2, "never").value();
    expect_failure(cluster[1].close(50ms).wait(), std::errc::timed_out, "confirmed by node 2");
    expect_event(cluster[1], Kind::unconfirmed, 2, "never");
    expect_failure(cluster[1].receive(ample).wait(), std::errc::no_message_available);
    reclaim_spares(cluster.loop);
    assert_int_equal(
        beneath() == Beneath::rdma ? resources_held() + kernel_resources("cm_id") : resources_held(), 0);
}

TEST(strangers_and_other_lists_get_no_link) {
    Cluster cluster{3};
    cluster.start(0);
    auto client =
        Messages::connect(cluster.loop, cluster.nodes[0], ample, LinkOptions{}.source(address_b())).get();
    expect_failure(client.closed(ample).wait(), std::errc::connection_reset);
    const auto plain = Messages::listen(cluster.loop, cluster.nodes[2], ample).get();
    cluster[1] = Mesh::join(cluster.loop, {cluster.nodes[1], cluster.nodes[0]}, 0, ample).get();
    cluster.run_until([&] {
        return cluster[0].status(2).error() == std::errc::wrong_protocol_type &&
               cluster[1].status(1).error().cause() == "the peer says it is node 0, not node 1";
    });
    expect_failure(cluster[0].receive(0s).wait(), std::errc::timed_out);
    expect_failure(Mesh::join(cluster.loop, cluster.nodes, 0, ample).wait(), std::errc::address_in_use);
}

TEST(callbacks_coroutines_and_a_foreign_loop_drive_it) {
    Cluster cluster{2};
    link_two(cluster);
    Mesh& echo = cluster[1];
    echo.on_event([&](const MeshEvent& event) {
        if (event.message.chars() == "leave") {
            echo = {};
        } else {
            echo.send(0, event.message.bytes(), ample).get();
            echo.flush(0, ample).then([](const Result<>&) {});
        }
    });
    const auto ask = [](Mesh& mesh) -> Task<std::string> {
        (co_await mesh.send(1, "ping", ample)).value();
        co_return std::string{(co_await mesh.receive(ample))->message.chars()};
    };
    assert_true(cluster.loop.run(ask(cluster[0])) == "ping");

    pollfd wait{cluster.loop.fd(), POLLIN, 0};
    cluster[0].post(1, "leave").value();
    cluster[0].post(1, "too late").value();
    auto next = cluster[0].receive(forever);
    while (!next.ready()) {
        assert_int_equal(poll(&wait, 1, 30'000), 1);
        cluster.loop.process();
    }
    assert_true(next.get().kind == Kind::down);

    auto receive = cluster[0].receive(forever);
    auto closing = cluster[0].close(forever);
    cluster[0] = {};
    expect_failure(receive.wait(), std::errc::operation_canceled);
    expect_failure(closing.wait(), std::errc::operation_canceled);
}

TEST(a_stopped_node_costs_a_flush_its_deadline_and_then_catches_up) {
    need_two_processes();
    Cluster cluster{2};
    Child other{[&] {
        Loop loop;
        Mesh mesh = Mesh::join(loop, cluster.nodes, 1, ample).get();
        expect_event(mesh, Kind::up, 0);
        expect_event(mesh, Kind::message, 0, "meanwhile");
        expect_event(mesh, Kind::down, 0);
    }};
    expect_event(cluster.start(0), Kind::up, 1);
    other.stop();
    cluster[0].post(1, "meanwhile").value();
    expect_failure(cluster[0].flush(200ms).wait(), std::errc::timed_out, "node 1");
    other.signal(SIGCONT);
    cluster[0].close(ample).get();
    other.join();
}

TEST(short_of_descriptors_or_locked_memory_nodes_say_so_and_link_afterwards) {
    if (beneath() == Beneath::memory) {
        skip_test("the carrier in memory takes neither");
    }
    const auto suffer = [](decltype(RLIMIT_NOFILE) which, std::string_view words) {
        Cluster cluster{2, MeshOptions{}.redial_interval(100ms)};
        cluster.start(0);
        cluster.start(1);
        rlimit limit{};
        assert_ok(getrlimit(which, &limit));
        const rlimit tight{which == RLIMIT_NOFILE ? 3U : 4096U, limit.rlim_max};
        assert_ok(setrlimit(which, &tight));
        cluster[0].post(1, "meanwhile").value();
        cluster.run_until(
            [&] { return cluster[1].status(0).error().message().find(words) != std::string::npos; });
        assert_ok(setrlimit(which, &limit));
        expect_event(cluster[1], Kind::up, 0);
        expect_event(cluster[1], Kind::message, 0, "meanwhile");
    };
    suffer(RLIMIT_NOFILE, "descriptors");
    if (geteuid() != 0 && beneath() == Beneath::rdma) {  // root has no limit on locked memory
        suffer(RLIMIT_MEMLOCK, "locked-memory");
    }
}

TEST(signals_forks_and_cancelling_lose_no_message) {
    disturb([](const std::stop_token& stop, std::atomic<int>& steps) {
        Cluster cluster{2};
        link_two(cluster);
        while (!stop.stop_requested()) {
            const std::string text = std::to_string(++steps);
            cluster[0].post(1, text).value();
            expect_event(cluster[1], Kind::message, 0, text);
            cluster[0].flush(ample).get();
        }
        expect_failure(cluster[1].receive(stop).wait(), std::errc::operation_canceled);
    });
}

TEST(a_forked_child_may_destroy_a_mesh_but_not_use_it) {
    Cluster cluster{2};
    link_two(cluster);
    cluster[0].post(1, "parent").value();
    Child{[&] {
        expect_failure(cluster[0].post(1, "child"), std::errc::permission_denied, "forked");
        expect_failure(cluster[1].receive(ample).wait(), std::errc::permission_denied, "forked");
        cluster.meshes.clear();
    }}.join();
    expect_event(cluster[1], Kind::message, 0, "parent");
    cluster[0].close(ample).get();
}
