// Run it once for each line of a node file, in any order: mesh_hello FILE NUMBER
#include <cstdio>
#include <hawser/mesh.hpp>
using namespace std::chrono_literals;

int main(int argc, char** argv) try {
    hawser::Loop loop;
    const hawser::NodeList nodes = hawser::read_nodes(argc > 1 ? argv[1] : "nodes.txt").value();
    const auto self = static_cast<hawser::NodeId>(argc > 2 ? std::stoul(argv[2]) : 0);
    auto mesh = hawser::Mesh::join(loop, nodes, self).get();

    mesh.broadcast("hello from " + nodes[self], 3s).get();  // queued for nodes that have yet to start
    for (hawser::NodeId heard = 0; heard < mesh.size();) {
        const hawser::MeshEvent event = mesh.receive(60s).get();
        if (event.kind == hawser::MeshEvent::Kind::message) {
            std::printf("node %u says %s\n", event.node, event.message.bytes().printable().c_str());
            ++heard;
        }
    }
    mesh.close(20s).get();  // fails unless every node has had the greeting
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
