// An IPv4, IPv6 or AF_IB address with its port. Only text() uses the heap.
#pragma once

#include <infiniband/ib.h>
#include <netinet/in.h>

#include <optional>
#include <string>

#include "common/base/result.hpp"

namespace hawser::base {

// 0 for NULL and for any other family.
uint16_t address_size(const sockaddr* address);

class SocketAddress {
public:
    using Query = int(int, sockaddr*, socklen_t*);

    SocketAddress() = default;
    explicit SocketAddress(const sockaddr* trusted);

    static SocketAddress wildcard(int family);
    // As a program gives it to a socket of that family.
    static Result<SocketAddress> from_caller(const sockaddr* address, socklen_t length, int family);
    // As getsockname does it: cut short if need be, with the full length stored.
    Status to_caller(sockaddr* address, socklen_t* length) const;

    // These two take only IP addresses, and unmap them. ask() calls getsockname, getpeername or their rsocket
    // namesakes, and gives AF_UNSPEC if that fails.
    static std::optional<SocketAddress> parse(const sockaddr* address, socklen_t length);
    static SocketAddress ask(Query* query, int fd);

    [[nodiscard]] const sockaddr* get() const { return &storage_.any; }
    [[nodiscard]] int family() const { return storage_.any.sa_family; }
    [[nodiscard]] socklen_t size() const { return address_size(get()); }
    [[nodiscard]] const void* host() const;
    [[nodiscard]] uint16_t port() const;
    [[nodiscard]] bool is_wildcard() const;
    [[nodiscard]] bool is_loopback() const;
    [[nodiscard]] bool same_host(const SocketAddress& other) const;
    [[nodiscard]] std::string text() const;

    [[nodiscard]] SocketAddress with_port(uint16_t port) const;  // for IP addresses
    // Between an IPv4 address, which is the only form that rdma_cm can route, and its IPv4-mapped IPv6 form.
    // Others are left as they are.
    [[nodiscard]] SocketAddress unmapped() const;
    [[nodiscard]] SocketAddress as_seen_by(int socket_family) const;

    // Host and port, for IP addresses.
    friend bool operator<(const SocketAddress& a, const SocketAddress& b);

private:
    [[nodiscard]] size_t host_size() const {
        return family() == AF_INET ? sizeof(in_addr) : sizeof(in6_addr);
    }

    union {
        sockaddr_ib ib;  // the largest
        sockaddr_in6 v6;
        sockaddr_in v4;
        sockaddr any;
    } storage_{};
};

}  // namespace hawser::base

namespace hawser {
using base::SocketAddress;
}  // namespace hawser
