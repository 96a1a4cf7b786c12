// Nodes at the two test addresses.
#pragma once

#include <hawser/mesh.hpp>

#include "links/links.hpp"

namespace hawser::test {

using Kind = MeshEvent::Kind;

// Even nodes are at the first address, and odd ones at the second.
inline NodeList fresh_nodes(NodeId count) {
    NodeList nodes;
    for (NodeId node = 0; node < count; ++node) {
        nodes.push_back((node % 2 == 0 ? address_a() : address_b()) + (":" + std::to_string(fresh_port())));
    }
    return nodes;
}

struct Cluster {
    explicit Cluster(NodeId count, MeshOptions its_options = {})
        : nodes(fresh_nodes(count)), options(std::move(its_options)), meshes(count) {}

    Mesh& start(NodeId node) { return meshes[node] = Mesh::join(loop, nodes, node, ample, options).get(); }
    Mesh& operator[](NodeId node) { return meshes[node]; }

    void run_until(const std::function<bool()>& condition) {
        for (const Stopwatch watch; !condition(); loop.run(5ms)) {
            assert_true(watch.milliseconds() < 30'000);
        }
    }

    Loop loop;
    NodeList nodes;
    MeshOptions options;
    std::vector<Mesh> meshes;
};

inline MeshEvent expect_event(Mesh& mesh, Kind kind, NodeId node, std::string_view text = {}) {
    Result<MeshEvent> received = mesh.receive(ample).wait();
    if (!received) {
        const Result<> status = mesh.status(node);
        fail_test("node %u got no event %d about node %u: %s", mesh.self(), static_cast<int>(kind), node,
                  status ? "it is up" : status.error().message().c_str());
    }
    MeshEvent event = std::move(*received);
    if (event.kind != kind || event.node != node || event.message.chars() != text) {
        fail_test("node %u wanted event %d about node %u, and got %d about node %u: %.40s %s", mesh.self(),
                  static_cast<int>(kind), node, static_cast<int>(event.kind), event.node,
                  event.message.bytes().printable().c_str(),
                  event.error ? event.error->message().c_str() : "");
    }
    return event;
}

template <class T>
void expect_failure(const Result<T>& result, std::errc code, std::string_view words = {}) {
    if (result || result.error() != code) {
        fail_test("wanted '%s', and got '%s'", std::make_error_code(code).message().c_str(),
                  result ? "success" : result.error().message().c_str());
    }
    assert_contains(result.error().message(), words);
}

// Nodes 0 and 1, linked.
inline void link_two(Cluster& cluster) {
    cluster.start(0);
    cluster.start(1);
    expect_event(cluster[0], Kind::up, 1);
    expect_event(cluster[1], Kind::up, 0);
}

}  // namespace hawser::test
