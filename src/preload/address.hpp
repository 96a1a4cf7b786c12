// An IPv4 or IPv6 address and port. An IPv4 address mapped into IPv6 is kept as IPv4, which is the
// only form that rdma_cm can route.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>

namespace hawser::preload {

class SocketAddress {
public:
    using Query = int(int, sockaddr*, socklen_t*);

    // Nothing for another family, or for too few bytes.
    static std::optional<SocketAddress> parse(const sockaddr* address, socklen_t length);
    // What getsockname, getpeername or their rsocket namesakes say. AF_UNSPEC if they fail.
    static SocketAddress ask(Query* query, int fd);

    [[nodiscard]] const sockaddr* get() const { return &storage_.any; }
    [[nodiscard]] socklen_t length() const;
    [[nodiscard]] int family() const { return storage_.any.sa_family; }
    [[nodiscard]] const void* host() const {
        return family() == AF_INET6 ? static_cast<const void*>(&storage_.v6.sin6_addr)
                                    : &storage_.v4.sin_addr;
    }
    [[nodiscard]] uint16_t port() const { return ntohs(storage_.v4.sin_port); }
    [[nodiscard]] SocketAddress with_port(uint16_t port) const;
    [[nodiscard]] bool is_wildcard() const;
    [[nodiscard]] bool is_loopback() const;
    [[nodiscard]] bool same_host(const SocketAddress& other) const;
    [[nodiscard]] std::string text() const;

    // As a socket of that family shows it.
    [[nodiscard]] SocketAddress in_family(int socket_family) const;
    // Fills a caller's buffer as getsockname does.
    void copy_to(sockaddr* buffer, socklen_t* size) const;

private:
    union {
        sockaddr_in6 v6;
        sockaddr_in v4;
        sockaddr any;
    } storage_{};
};

}  // namespace hawser::preload
