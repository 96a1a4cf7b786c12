// An iWARP client in MPA's peer-to-peer mode, in which an empty write of its own ends the handshake.
// Closing it before that, or stopping the server's QP, can hit a BUG() in the kernel.
#pragma once

#include <unistd.h>

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::test {

struct PeerToPeerClient {
    explicit PeerToPeerClient(SocketAddress server, const std::string& private_data = {}) {
        const std::string body = "\x80\x01\x80\x01" + private_data;
        assert_ok(::connect(fd, server, server.length));
        say(std::string{"MPA ID Req Frame\x10\x02"} + '\0' + static_cast<char>(body.size()) + body);
    }

    ~PeerToPeerClient() { close(fd); }
    PeerToPeerClient(const PeerToPeerClient&) = delete;
    PeerToPeerClient& operator=(const PeerToPeerClient&) = delete;

    void finish_handshake() const { say(std::string(1, 0) + "\x0e\xc1\x40" + std::string(16, 0)); }

    void say(const std::string& bytes) const {
        assert_int_equal(write(fd, bytes.data(), bytes.size()), bytes.size());
    }

    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

}  // namespace hawser::test
