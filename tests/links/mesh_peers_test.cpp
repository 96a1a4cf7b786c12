// Peers that die at each step, say nothing, or come in floods.
#include <algorithm>

#include "kernel/cxx/doomed.hpp"
#include "links/meshes.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

// What node 1 shows in its handshakes.
LinkTag tag_of_second_node(Cluster& cluster) {
    MessageListener listener = Messages::listen(cluster.loop, cluster.nodes[0], ample).get();
    const Mesh second = Mesh::join(cluster.loop, cluster.nodes, 1, ample).get();
    return listener.accept(ample).get().peer_tag();
}

}  // namespace

// A message that the dead node's program never had must reach its successor, or be handed back.
TEST_WITHIN(a_node_killed_at_each_step_loses_no_message_silently, 120) {
    need_two_processes();
    for (int steps = 0; steps < 10; ++steps) {
        int accounted_for = 0;
        Cluster cluster{2, MeshOptions{}.redial_interval(50ms)};
        const Baton had_it;
        const Child child{[&] {
            Doomed peer{steps, SIGKILL};
            Mesh mesh = peer.finish(Mesh::join(peer.loop, cluster.nodes, 1, ample, cluster.options));
            while (peer.finish(mesh.receive(ample)).kind != Kind::message) {
            }
            had_it.post();
            peer.finish(mesh.send(0, "answer", ample));
            peer.finish(mesh.close(ample));
            raise(SIGKILL);
        }};
        const auto count = [&](const MeshEvent& event) {
            accounted_for += event.message.chars() == "question" ? 1 : 0;
        };
        cluster.start(0).on_event(count);
        cluster[0].post(1, "question").value();
        cluster.run_until([&] { return child.has_ended(); });
        cluster.start(1).on_event(count);
        cluster.run_until([&] { return accounted_for > 0 || (had_it.is_posted() && cluster[1].status(0)); });
        cluster.loop.run(50ms);
        assert_in_range(accounted_for, 0, 1);
    }
    assert_true(eventually([] { return resources_held() == 0; }));
}

TEST(a_flood_of_silent_links_in_a_nodes_name_is_bounded_and_dropped) {
    Cluster cluster{2, MeshOptions{}.connect_time(10s)};
    const LinkOptions impostor = LinkOptions{}.source(address_b()).tag(tag_of_second_node(cluster));
    cluster.start(0);
    std::vector<Messages> silent(12);
    for (Messages& link : silent) {
        link = Messages::connect(cluster.loop, cluster.nodes[0], ample, impostor).get();
    }
    const auto still_open = [&] { return std::ranges::count_if(silent, &Messages::is_open); };
    const Stopwatch watch;
    cluster.run_until([&] { return still_open() <= 8; });
    assert_true(still_open() > 0);

    cluster.start(1);
    expect_event(cluster[0], Kind::up, 1);
    cluster.run_until([&] { return still_open() == 0; });
    assert_in_range(watch.milliseconds(), 0, 10'000);
}

TEST(a_silent_link_is_dropped_after_the_connect_time) {
    Cluster cluster{2, MeshOptions{}.connect_time(500ms)};
    const LinkOptions impostor = LinkOptions{}.source(address_b()).tag(tag_of_second_node(cluster));
    cluster.start(0);
    Messages silent = Messages::connect(cluster.loop, cluster.nodes[0], ample, impostor).get();
    expect_failure(silent.closed(5s).wait(), std::errc::connection_reset);
    expect_failure(cluster[0].receive(0s).wait(), std::errc::timed_out);
}
