#include "libhawser/carrier/tcp/sockets.hpp"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/text.hpp"

namespace hawser::detail {
namespace {

base::Status set_socket_option(const TcpSocket& socket, int level, int name, int value) {
    HAWSER_TRY(base::from_syscall(::setsockopt(socket.fd(), level, name, &value, sizeof value)));
    return {};
}

// An accepted socket inherits these from its listener.
base::Status configure(const TcpSocket& socket, int family, const ConnectSettings& settings,
                       bool one_family_only) {
    HAWSER_TRY(set_socket_option(socket, IPPROTO_TCP, TCP_NODELAY, 1));
    if (settings.reuse_address.value_or(false)) {
        HAWSER_TRY(set_socket_option(socket, SOL_SOCKET, SO_REUSEADDR, 1));
    }
    if (family == AF_INET6 && one_family_only) {
        HAWSER_TRY(set_socket_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    }
    return socket.set_tos(family, settings);
}

base::Result<size_t> count_or_errno(long returned) {
    return static_cast<size_t>(HAWSER_TRY(base::from_syscall(returned)));
}

}  // namespace

base::Status TcpSocket::set_tos(int family, const ConnectSettings& settings) const {
    if (!settings.tos) {
        return {};
    }
    const int tos = static_cast<int>(*settings.tos);
    return family == AF_INET6 ? set_socket_option(*this, IPPROTO_IPV6, IPV6_TCLASS, tos)
                              : set_socket_option(*this, IPPROTO_IP, IP_TOS, tos);
}

Result<TcpSocket> TcpSocket::open(int family, const Address& local, const ConnectSettings& settings,
                                  bool one_family_only) noexcept {
    TcpSocket socket{base::Fd{::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)}};
    const base::Status opened =
        socket ? configure(socket, family, settings, one_family_only) : base::last_errno();
    if (!opened) {
        return socket_error(opened.error(), {Step::set_up, local});
    }
    if (!local.empty() && ::bind(socket.fd(), local.native(), native_size(local)) != 0) {
        return socket_error(errno, {Step::bind, local});
    }
    return socket;
}

TcpSocket& TcpSocket::operator=(TcpSocket other) noexcept {
    std::swap(fork_guard_, other.fork_guard_);
    std::swap(fd_, other.fd_);
    return *this;
}

TcpSocket::~TcpSocket() {
    if (fd_ && !fork_guard_.inherited()) {
        ::shutdown(fd_.get(), SHUT_RDWR);
    }
}

Address TcpSocket::local_address() const {
    sockaddr_in6 address{};
    socklen_t size = sizeof address;
    ::getsockname(fd(), reinterpret_cast<sockaddr*>(&address), &size);
    return Address{reinterpret_cast<sockaddr*>(&address)};
}

base::Result<size_t> TcpSocket::send(std::span<iovec> pieces) const {
    const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    return count_or_errno(::syscall(SYS_sendmsg, fd(), &message, MSG_NOSIGNAL));
}

base::Result<size_t> TcpSocket::receive(ByteSpan into) const {
    return count_or_errno(::syscall(SYS_read, fd(), into.data(), into.size()));
}

// The buffer of a new socket takes all of it.
base::Status TcpSocket::send_greeting(const TcpGreeting& greeting) const {
    TcpGreeting::Encoded bytes = greeting.encode();
    iovec piece{bytes.data(), bytes.size()};
    return HAWSER_TRY(send({&piece, 1})) == bytes.size() ? base::Status{} : base::Errno{ENOBUFS};
}

size_t TcpSocket::unacknowledged() const {
    int bytes = 0;
    return ::ioctl(fd(), SIOCOUTQ, &bytes) == 0 ? static_cast<size_t>(bytes) : SIZE_MAX;
}

// Nothing is in flight, and at most the latest of the kernel's window probes is unanswered.
bool TcpSocket::peer_is_full() const {
    tcp_info info{};
    socklen_t size = sizeof info;
    return ::getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
           info.tcpi_state == TCP_ESTABLISHED && info.tcpi_unacked == 0 && info.tcpi_probes <= 1;
}

base::Result<std::optional<TcpGreeting>> GreetingReader::read(const TcpSocket& socket) {
    const base::Result<size_t> got = socket.receive(std::span{bytes_}.subspan(filled_));
    if (got.error() == EAGAIN) {
        return std::nullopt;
    }
    if (HAWSER_TRY(got) == 0) {
        return base::Errno{ECONNRESET};
    }
    filled_ += *got;
    if (!TcpGreeting::may_begin_with(std::span{bytes_}.first(filled_))) {
        return base::Errno{EPROTO};
    }
    return filled_ == bytes_.size() ? std::optional{TcpGreeting::decode(bytes_)} : std::nullopt;
}

socklen_t native_size(const Address& address) {
    return address.family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

Error socket_error(int code, const Site& site) noexcept {
    const auto error = [&](const char* cause, const char* fix) {
        return make_error(static_cast<std::errc>(code), site, cause, fix);
    };
    switch (code) {
        case ECONNREFUSED:
            return error(
                "the TCP connection was refused: nothing listens on that port, or a firewall rejects it",
                "check the port, and that the server's carrier is tcp or any");
        case EADDRINUSE:
            return error("that TCP port is in use", "choose another port; `ss -tanp` shows who has it");
        case EMFILE:
            return error("this process is out of descriptors, and each TCP link takes one",
                         "raise `ulimit -n`");
        case EPROTO:
            return error("the peer doesn't speak Hawser's wire format", "check the port");
        default:
            break;
    }
    try {
        return make_error(static_cast<std::errc>(code), site, "TCP: " + base::errno_text(code));
    } catch (const std::bad_alloc&) {
        return {static_cast<std::errc>(code), site.step};
    }
}

}  // namespace hawser::detail
