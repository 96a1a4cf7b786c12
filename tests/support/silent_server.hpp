// A TCP listener that never answers: to an iWARP client, a peer that leaves its request open.
#pragma once

#include <poll.h>
#include <unistd.h>

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::test {

struct SilentServer {
    SilentServer() {
        if (!on_iwarp()) {
            skip_test("only iWARP makes its requests over TCP");
        }
        assert_ok(bind(fd, address, address.length));
        assert_ok(::listen(fd, 8));
    }

    ~SilentServer() { close(fd); }
    SilentServer(const SilentServer&) = delete;
    SilentServer& operator=(const SilentServer&) = delete;

    [[nodiscard]] bool has_client() const {
        pollfd readable{fd, POLLIN, 0};
        return poll(&readable, 1, 0) == 1;
    }

    const uint16_t port = fresh_port();
    SocketAddress address{address_a(), port};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

}  // namespace hawser::test
