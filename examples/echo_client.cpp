// Sends each TEXT on a connection of its own, all at once:  echo_client HOST:PORT TEXT...
#include <cstdio>
#include <cstring>
#include <hawser/hawser.hpp>
#include <vector>
using namespace std::chrono_literals;

void exchange(hawser::Connection server, std::string_view text) {
    const hawser::Memory memory = server.allocate(2 * text.size() + 1).value();
    const hawser::Slice question = memory.slice(0, text.size());
    const hawser::Slice answer = memory.slice(text.size());
    std::memcpy(question.data(), text.data(), text.size());

    const hawser::Until limit = 5s;  // for all three together
    hawser::Operation<size_t> reply = server.receive(answer, limit);
    server.send(question, limit).get();
    std::printf("echo: %s\n", hawser::Bytes{answer.data(), reply.get()}.printable().c_str());
    server.close(limit).get();
}

int main(int argc, char** argv) try {
    if (argc < 3) {
        std::fprintf(stderr, "usage: echo_client HOST:PORT TEXT...\n");
        return 2;
    }
    hawser::Loop loop;
    std::vector<hawser::Operation<hawser::Connection>> connects(argc - 2);
    for (auto& connecting : connects) {
        connecting = hawser::connect(loop, argv[1], 10s);
    }
    for (size_t i = 0; i < connects.size(); ++i) {
        hawser::Result<hawser::Connection> server = connects[i].wait();
        if (!server) {
            std::fprintf(stderr, "%s\n", server.error().message().c_str());
            return server.error() == std::errc::connection_refused ? 3 : 1;
        }
        exchange(*std::move(server), argv[i + 2]);
    }
} catch (const hawser::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
