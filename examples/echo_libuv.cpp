// A client of echo_coroutines that lives in a libuv loop:  echo_libuv HOST:PORT TEXT
#include <uv.h>

#include <cstdio>
#include <cstring>
#include <hawser/hawser.hpp>
using namespace std::chrono_literals;

struct Client {
    void start(const char* target) {
        // This is all that joins the two loops.
        uv_poll_init(uv_default_loop(), &poll, loop.fd());
        poll.data = &loop;
        uv_poll_start(&poll, UV_READABLE, [](uv_poll_t* ready, int /*status*/, int /*events*/) {
            static_cast<hawser::Loop*>(ready->data)->process();
        });

        hawser::connect(loop, target, 5s).then([this](hawser::Result<hawser::Connection> connected) {
            if (succeeded(connected)) {
                server = *std::move(connected);
                exchange();
            }
        });
    }

    void exchange() {
        auto allocated = server.allocate(2 * text.size());
        if (!succeeded(allocated)) {
            return;
        }
        memory = *std::move(allocated);
        std::memcpy(memory.data(), text.data(), text.size());
        const hawser::Slice reply = memory.slice(text.size());
        server.receive(reply, 5s).then([this, reply](const hawser::Result<size_t>& size) {
            if (succeeded(size)) {
                std::printf("echo: %s\n", hawser::Bytes{reply.data(), *size}.printable().c_str());
                server.close(5s).then(
                    [this](const hawser::Result<>& closed) { succeeded(closed), finish(); });
            }
        });
        server.send(memory.slice(0, text.size()), 5s).then([this](const hawser::Result<>& sent) {
            succeeded(sent);
        });
    }

    template <class T>
    bool succeeded(const hawser::Result<T>& result) {
        if (!result) {
            std::fprintf(stderr, "%s\n", result.error().message().c_str());
            status = 1;
            finish();
        }
        return result.has_value();
    }

    void finish() { uv_poll_stop(&poll); }

    std::string_view text;
    hawser::Loop loop;
    hawser::Memory memory;
    hawser::Connection server;
    uv_poll_t poll{};
    int status = 0;
};

int main(int argc, char** argv) {
    if (argc != 3) {
        std::fprintf(stderr, "usage: echo_libuv HOST:PORT TEXT\n");
        return 2;
    }
    Client client{.text = argv[2]};
    client.start(argv[1]);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    uv_close(reinterpret_cast<uv_handle_t*>(&client.poll), nullptr);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    return client.status;
}
