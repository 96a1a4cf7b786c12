// messages serve ADDR:PORT    echoes the messages of any number of clients
// messages HOST:PORT TEXT     sends the text twice, and prints the echoes
#include <cstdio>
#include <cstring>
#include <hawser/messages.hpp>
#include <list>
using namespace std::chrono_literals;

static void serve(hawser::Loop& loop, const char* address) {
    std::list<hawser::Messages> clients;
    auto listener = hawser::Messages::listen(loop, address).get();
    listener.on_connect([&clients](hawser::Messages link) {
        const auto client = clients.insert(clients.end(), std::move(link));
        client->on_message([&clients, client](hawser::Message message) {
            if (!client->post(message.bytes())) {
                clients.erase(client);  // it has gone, or doesn't read its echoes
            }
        });
        client->on_disconnect([&clients, client](const hawser::Result<>& how) {
            std::fprintf(stderr, "%s\n", how ? "a client left" : how.error().message().c_str());
            clients.erase(client);
        });
    });
    loop.run();
}

static void call(hawser::Loop& loop, const char* target, std::string_view text) {
    hawser::Messages server = hawser::Messages::connect(loop, target).get();
    server.send(text, 10s).get();
    const hawser::Message echo = server.receive(10s).get();
    std::printf("echo: %s\n", echo.bytes().printable().c_str());

    hawser::Draft draft = server.draft(text.size()).value();
    std::memcpy(draft.data(), text.data(), text.size());
    server.send_draft(std::move(draft), 10s).get();

    std::printf("echo: %s\n", server.receive(10s).get().bytes().printable().c_str());
    server.close(10s).get();
}

int main(int argc, char** argv) try {
    if (argc != 3) {
        std::fprintf(stderr, "usage: messages serve ADDR:PORT, or messages HOST:PORT TEXT\n");
        return 2;
    }
    hawser::Loop loop;
    if (std::strcmp(argv[1], "serve") == 0) {
        serve(loop, argv[2]);
    } else {
        call(loop, argv[1], argv[2]);
    }
} catch (const hawser::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
