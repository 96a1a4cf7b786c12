// An echo server with one coroutine for each client:  echo_coroutines [ADDRESS:PORT]
#include <cstdio>
#include <hawser/hawser.hpp>
using namespace std::chrono_literals;

constexpr size_t longest_message = 4096;

// `*` throws on failure, which suits steps that all end the same way.
hawser::Task<> echo(hawser::Request request) try {
    hawser::Connection client = *request.prepare();
    const hawser::Memory memory = *client.allocate(2 * longest_message);
    hawser::Slice filling = memory.slice(0, longest_message);
    hawser::Slice sending = memory.slice(longest_message);

    // A receive is always posted before the client has reason to send.
    hawser::Operation<size_t> incoming = client.receive(filling, 60s);
    *co_await client.accept(5s);
    for (;;) {
        const size_t size = *co_await incoming;
        std::swap(filling, sending);
        incoming = client.receive(filling, 60s);
        *co_await client.send(sending.slice(0, size), 5s);
    }
} catch (const hawser::Exception& ending) {
    if (ending.error() != std::errc::connection_reset) {
        std::fprintf(stderr, "%s\n", ending.what());
    }
}

hawser::Task<> serve(hawser::Loop& loop, const char* address) {
    hawser::Listener listener = *co_await hawser::listen(loop, address, 5s);
    for (;;) {
        loop.spawn(echo(*co_await listener.next(hawser::forever)));
    }
}

int main(int argc, char** argv) try {
    hawser::Loop loop;
    loop.run(serve(loop, argc > 1 ? argv[1] : ":7471"));
} catch (const hawser::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
