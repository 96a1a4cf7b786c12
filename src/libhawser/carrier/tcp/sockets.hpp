// The socket calls of the TCP carrier, and words for their failures.
#pragma once

#include "common/base/fd.hpp"
#include "libhawser/carrier/tcp/packets.hpp"

namespace hawser::detail {

// A forked child shares its parent's sockets, so only the process that made one shuts it down.
class TcpSocket {
public:
    // It never blocks or delays small packets. With `local`, it is bound to that address.
    static Result<TcpSocket> open(int family, const Address& local, const ConnectSettings& settings,
                                  bool one_family_only = false) noexcept;

    TcpSocket() = default;
    explicit TcpSocket(base::Fd fd) : fd_(std::move(fd)) {}
    TcpSocket(TcpSocket&&) noexcept = default;
    TcpSocket& operator=(TcpSocket other) noexcept;
    ~TcpSocket();

    explicit operator bool() const { return static_cast<bool>(fd_); }
    [[nodiscard]] int fd() const { return fd_.get(); }
    [[nodiscard]] Address local_address() const;
    [[nodiscard]] base::Status set_tos(int family,
                                       const ConnectSettings& settings) const;  // if one was chosen

    // Each gives a count, or an errno. Neither is a cancellation point, since its callers are noexcept.
    [[nodiscard]] base::Result<size_t> send(std::span<iovec> pieces) const;
    [[nodiscard]] base::Result<size_t> receive(ByteSpan into) const;

    [[nodiscard]] base::Status send_greeting(const TcpGreeting& greeting) const;

    // Bytes that were given to send(), and that the peer's host has not acknowledged.
    [[nodiscard]] size_t unacknowledged() const;
    // Whether those wait only because the peer's program doesn't read, while its host still answers.
    [[nodiscard]] bool peer_is_full() const;

private:
    ForkGuard fork_guard_;
    base::Fd fd_;
};

// Collects a greeting as its bytes arrive.
class GreetingReader {
public:
    // Empty while more is to come. EPROTO for bytes that are no greeting, and ECONNRESET at the end of the
    // stream.
    base::Result<std::optional<TcpGreeting>> read(const TcpSocket& socket);

private:
    TcpGreeting::Encoded bytes_{};
    size_t filled_ = 0;
};

socklen_t native_size(const Address& address);
Error socket_error(int code, const Site& site) noexcept;

}  // namespace hawser::detail
