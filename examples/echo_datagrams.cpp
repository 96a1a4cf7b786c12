// Two datagram endpoints, each on an address of an RDMA device:  echo_datagrams ADDRESS:PORT ADDRESS:PORT
#include <array>
#include <cstdio>
#include <hawser/hawser.hpp>
using namespace std::chrono_literals;

int main(int argc, char** argv) try {
    if (argc != 3) {
        std::fprintf(stderr, "usage: echo_datagrams ADDRESS:PORT ADDRESS:PORT\n");
        return 2;
    }
    hawser::Loop loop;
    std::array<std::byte, 64> buffer{};
    auto server = hawser::open_datagram(loop, argv[1], 5s).get();
    auto client = hawser::open_datagram(loop, argv[2], 5s).get();

    const hawser::Destination target = client.resolve(argv[1], 5s).get();
    client.send(target, "to one", 5s).get();
    const hawser::Datagram question = server.receive(buffer, 5s).get();
    server.send(question.sender, {buffer.data(), question.size}, 5s).get();
    const hawser::Datagram answer = client.receive(buffer, 5s).get();
    std::printf("echo: %s\n", hawser::Bytes{buffer.data(), answer.size}.printable().c_str());

    const hawser::MulticastGroup membership = server.join("239.1.2.3", 5s).get();
    const hawser::MulticastGroup group = client.join("239.1.2.3", 5s).get();
    client.send(group.destination(), "to all", 5s).get();
    const hawser::Datagram heard = server.receive(buffer, 5s).get();
    std::printf("heard: %s\n", hawser::Bytes{buffer.data(), heard.size}.printable().c_str());
} catch (const hawser::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
