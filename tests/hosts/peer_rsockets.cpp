// The kinds of traffic that use rsockets.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>

#include <system_error>
#include <thread>

#include "peer.hpp"

namespace hawser::test {
namespace {

constexpr size_t small_round = 900;

template <class Number>
Number must(Number returned, const char* call) {
    if (returned < 0) {
        throw std::system_error{errno, std::generic_category(), call};
    }
    return returned;
}

class Rsocket {
public:
    explicit Rsocket(int fd) : fd_(must(fd, "rsocket or raccept")) {}
    ~Rsocket() { rclose(fd_); }
    Rsocket(const Rsocket&) = delete;
    Rsocket& operator=(const Rsocket&) = delete;
    operator int() const { return fd_; }

    void set(int level, int name, long value) const {
        const auto number = static_cast<int>(value);
        must(rsetsockopt(fd_, level, name, &number, sizeof number), "rsetsockopt");
    }

    void keep_alive() const {
        set(IPPROTO_TCP, TCP_KEEPIDLE, 1);
        set(IPPROTO_TCP, TCP_KEEPINTVL, 1);
        set(IPPROTO_TCP, TCP_KEEPCNT, Peer::patience.count());
        set(SOL_SOCKET, SO_KEEPALIVE, 1);
    }

    void send_all(std::span<const std::byte> data) const {
        while (!data.empty()) {
            data = data.subspan(must(rsend(fd_, data.data(), data.size(), MSG_NOSIGNAL), "rsend"));
        }
    }

    // Fewer at the end of the stream.
    [[nodiscard]] std::vector<std::byte> receive(size_t size) const {
        std::vector<std::byte> bytes(size);
        size_t filled = 0;
        for (ssize_t got = 1; filled < size && got > 0; filled += got) {
            got = must(rrecv(fd_, &bytes[filled], size - filled, 0), "rrecv");
        }
        bytes.resize(filled);
        return bytes;
    }

    [[nodiscard]] bool becomes_readable() const {
        pollfd readable{fd_, POLLIN, 0};
        return must(rpoll(&readable, 1, 1000), "rpoll") == 1;
    }

private:
    int fd_;
};

struct ServerAddress {
    explicit ServerAddress(const Peer& peer)
        : address{AF_INET, htons(peer.port), {inet_addr(peer.server.c_str())}} {}
    operator sockaddr*() { return reinterpret_cast<sockaddr*>(&address); }

    sockaddr_in address;
};

void serve_rsocket(Peer& peer, size_t most, bool echoes) {
    const Rsocket listener{rsocket(AF_INET, SOCK_STREAM, 0)};
    must(rbind(listener, ServerAddress{peer}, sizeof(sockaddr_in)), "rbind");
    must(rlisten(listener, 1), "rlisten");
    peer.say("listening");
    const Rsocket client{raccept(listener, nullptr, nullptr)};
    client.keep_alive();
    for (std::vector<std::byte> arrived; !(arrived = client.receive(peer.data(most).size())).empty();
         peer.finish_round()) {
        peer.verify(arrived, most);
        if (echoes) {
            client.send_all(arrived);
        }
    }
}

void call_rsocket(Peer& peer, size_t most, bool echoes) {
    const Rsocket server{rsocket(AF_INET, SOCK_STREAM, 0)};
    must(rconnect(server, ServerAddress{peer}, sizeof(sockaddr_in)), "rconnect");
    if (echoes) {
        server.keep_alive();
    } else {
        server.set(IPPROTO_TCP, TCP_USER_TIMEOUT, std::chrono::milliseconds{Peer::patience}.count());
    }
    for (; !peer.told_to_stop(); std::this_thread::sleep_for(Peer::pause)) {
        const std::vector<std::byte> data = peer.data(most);
        server.send_all(data);
        if (echoes) {
            peer.verify(server.receive(data.size()), most);
        }
        peer.finish_round();
    }
}

}  // namespace

// Both ends notice a cut by keepalive.
void run_rsocket(Peer& peer) {
    (peer.serves ? serve_rsocket : call_rsocket)(peer, Peer::largest_round, true);
}

// The client only sends, and so notices a cut without keepalive.
void run_one_way_rsocket(Peer& peer) {
    (peer.serves ? serve_rsocket : call_rsocket)(peer, small_round, false);
}

// Datagrams may be lost or late, so the client asks again, and each starts with the number of its round.
void run_datagrams(Peer& peer) {
    const Rsocket socket{rsocket(AF_INET, SOCK_DGRAM, 0)};
    if (peer.serves) {
        must(rbind(socket, ServerAddress{peer}, sizeof(sockaddr_in)), "rbind");
        peer.say("listening");
    }
    while (!peer.told_to_stop()) {
        std::vector<std::byte> datagram = peer.data(small_round);
        datagram.insert(datagram.begin(), static_cast<std::byte>(peer.round));
        if (!peer.serves) {
            std::this_thread::sleep_for(Peer::pause);
            must(rsendto(socket, datagram.data(), datagram.size(), 0, ServerAddress{peer},
                         sizeof(sockaddr_in)),
                 "rsendto");
        }
        if (!socket.becomes_readable()) {
            continue;
        }
        sockaddr_storage sender{};
        socklen_t length = sizeof sender;
        auto* from = reinterpret_cast<sockaddr*>(&sender);
        datagram.resize(2 * small_round);
        datagram.resize(
            must(rrecvfrom(socket, datagram.data(), datagram.size(), 0, from, &length), "rrecvfrom"));
        if (peer.serves) {
            must(rsendto(socket, datagram.data(), datagram.size(), 0, from, length), "rsendto");
        }
        if (datagram.at(0) == static_cast<std::byte>(peer.round)) {
            peer.verify(std::span{datagram}.subspan(1), small_round);
            peer.finish_round();
        }
    }
}

}  // namespace hawser::test
