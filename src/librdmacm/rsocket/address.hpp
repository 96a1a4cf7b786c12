// A socket address of any family that an rsocket can have.
#pragma once

#include <sys/socket.h>

#include <string>

#include "common/base/result.hpp"

namespace hawser::rsocket {

class SocketAddress {
public:
    SocketAddress() = default;
    explicit SocketAddress(const sockaddr* trusted);

    static SocketAddress wildcard(int family);
    // As a program gives it to a socket of that family.
    static base::Result<SocketAddress> from_caller(const sockaddr* address, socklen_t length, int family);
    // As getsockname does it: cut short if need be, with the full length stored.
    base::Status to_caller(sockaddr* address, socklen_t* length) const;

    [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
    [[nodiscard]] int family() const { return storage_.ss_family; }
    [[nodiscard]] socklen_t size() const;
    [[nodiscard]] uint16_t port() const;  // in network order
    [[nodiscard]] bool is_wildcard() const;
    [[nodiscard]] bool is_loopback() const;
    [[nodiscard]] std::string text() const;

    [[nodiscard]] SocketAddress with_port(uint16_t port) const;  // for IP addresses
    // Between an IPv4 address and its IPv4-mapped IPv6 form. Others are left as they are.
    [[nodiscard]] SocketAddress unmapped() const;
    [[nodiscard]] SocketAddress as_seen_by(int socket_family) const;

    // Host and port, for IP addresses.
    friend bool operator<(const SocketAddress& a, const SocketAddress& b);

private:
    template <class Family>
    [[nodiscard]] Family as() const;

    sockaddr_storage storage_{};
};

}  // namespace hawser::rsocket
