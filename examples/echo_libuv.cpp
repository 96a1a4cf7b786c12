// An echo server that lives in a libuv loop, until SIGTERM:  echo_libuv [ADDRESS:PORT]
#include <uv.h>

#include <csignal>
#include <cstdio>
#include <hawser/hawser.hpp>
using namespace std::chrono_literals;

constexpr size_t longest_message = 4096;

// Its waiting callbacks own it, so it goes when the last of them has run.
struct Client {
    hawser::Connection connection;
    hawser::Memory memory = *connection.allocate(2 * longest_message);
    hawser::Slice filling = memory.slice(0, longest_message);
    hawser::Slice sending = memory.slice(longest_message);
};

void report(const hawser::Result<>& result) {
    if (!result && result.error() != std::errc::connection_reset) {
        std::fprintf(stderr, "%s\n", result.error().message().c_str());
    }
}

auto keep_and_report(const std::shared_ptr<Client>& client) {
    return [client](const hawser::Result<>& result) { report(result); };
}

void echo(const std::shared_ptr<Client>& client) {
    client->connection.receive(client->filling, 60s).then([client](const hawser::Result<size_t>& size) {
        if (!size) {
            report(size.error());
            return;
        }
        std::swap(client->filling, client->sending);
        echo(client);
        client->connection.send(client->sending.slice(0, *size), 5s).then(keep_and_report(client));
    });
}

void take_requests(hawser::Listener& listener) {
    listener.next(hawser::forever).then([&listener](hawser::Result<hawser::Request> request) {
        try {
            const std::shared_ptr<Client> client{new Client{*request->prepare()}};
            echo(client);
            client->connection.accept(5s).then(keep_and_report(client));
        } catch (const hawser::Exception& error) {
            report(error.error());
        }
        if (request) {
            take_requests(listener);
        }
    });
}

int main(int argc, char** argv) try {
    hawser::Loop loop;
    hawser::Listener listener = hawser::listen(loop, argc > 1 ? argv[1] : ":7471", 5s).get();
    take_requests(listener);

    // This is all that joins the two loops.
    uv_poll_t poll{.data = &loop};
    uv_poll_init(uv_default_loop(), &poll, loop.fd());
    uv_poll_start(&poll, UV_READABLE, [](uv_poll_t* ready, int /*status*/, int /*events*/) {
        static_cast<hawser::Loop*>(ready->data)->process();
    });

    uv_signal_t terminate{};
    uv_signal_init(uv_default_loop(), &terminate);
    uv_signal_start(&terminate, [](uv_signal_t* handle, int /*number*/) { uv_stop(handle->loop); }, SIGTERM);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    uv_poll_stop(&poll);
} catch (const hawser::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
