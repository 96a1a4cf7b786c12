// Entry points that make, set up and end rsockets.
#include <fcntl.h>
#include <rdma/rsocket.h>

#include <cstdarg>

#include "librdmacm/api/private.h"
#include "librdmacm/api/socket_entry.hpp"
#include "librdmacm/cm/forks.hpp"
#include "librdmacm/cm/process.hpp"
#include "librdmacm/rsocket/service/lifetime.hpp"
#include "librdmacm/rsocket/stream/stream_socket.hpp"

namespace sockets = hawser::rsocket;
using hawser::base::Errno;
using hawser::base::Result;
using hawser::base::Status;
using hawser::rdmacm::enter_rsocket;
using sockets::Socket;
using sockets::StreamSocket;

static_assert(int{sockets::connect_timeout} == HAWSER_RDMA_CONNECT_TIMEOUT &&
              int{sockets::refuse_iwarp} == HAWSER_RDMA_REFUSE_IWARP &&
              int{sockets::bytes_readable} == HAWSER_RDMA_BYTES_READABLE &&
              int{sockets::bytes_unsent} == HAWSER_RDMA_BYTES_UNSENT &&
              int{sockets::defer_accept} == HAWSER_RDMA_DEFER_ACCEPT &&
              int{sockets::vacate_port} == HAWSER_RDMA_VACATE_PORT &&
              int{sockets::connections_waiting} == HAWSER_RDMA_WAITING);
static_assert(static_cast<int>(sockets::Kind::socket) == HAWSER_RSOCKET &&
              static_cast<int>(sockets::Kind::set) == HAWSER_REPOLL_SET &&
              static_cast<int>(sockets::Kind::inherited) == HAWSER_INHERITED);

namespace {

// A signal handler that has interrupted our own code would wait for that code's locks.
void flush_unless_inside(void (*flush)()) {
    if (!sockets::Inside::now()) {
        enter_rsocket([&] {
            flush();
            return Status{};
        });
    }
}

// After the program's own exit handlers, which may still send.
[[gnu::destructor]] void flush_at_exit() {
    flush_unless_inside(sockets::process::flush_for_exit);
}

Result<int> accept_one(int socket, sockaddr* addr, socklen_t* addrlen, int flags) {
    const auto listener = HAWSER_TRY(StreamSocket::find(socket));
    if ((flags & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) != 0) {
        return Errno{EINVAL};
    }
    if (addr != nullptr && (addrlen == nullptr || static_cast<int>(*addrlen) < 0)) {
        return Errno{addrlen == nullptr ? EFAULT : EINVAL};
    }
    hawser::SocketAddress peer;
    const int accepted = HAWSER_TRY(listener->accept(flags, peer));
    if (addr != nullptr) {
        static_cast<void>(peer.to_caller(addr, addrlen));
    }
    return accepted;
}

}  // namespace

HAWSER_EXPORT int rsocket(int domain, int type, int protocol) {
    return enter_rsocket([&] { return sockets::process::open_socket(domain, type, protocol); });
}

HAWSER_EXPORT int rclose(int socket) {
    return enter_rsocket([&] { return sockets::process::close(socket); });
}

HAWSER_EXPORT int rshutdown(int socket, int how) {
    return enter_rsocket([&]() -> Status { return HAWSER_TRY(Socket::find(socket))->shutdown(how); });
}

HAWSER_EXPORT int rbind(int socket, const sockaddr* addr, socklen_t addrlen) {
    return enter_rsocket([&]() -> Status { return HAWSER_TRY(Socket::find(socket))->bind(addr, addrlen); });
}

HAWSER_EXPORT int rconnect(int socket, const sockaddr* addr, socklen_t addrlen) {
    return enter_rsocket(
        [&]() -> Status { return HAWSER_TRY(Socket::find(socket))->connect(addr, addrlen); });
}

HAWSER_EXPORT int rlisten(int socket, int backlog) {
    return enter_rsocket([&]() -> Status { return HAWSER_TRY(StreamSocket::find(socket))->listen(backlog); });
}

HAWSER_EXPORT int hawser_raccept4(int socket, sockaddr* addr, socklen_t* addrlen, int flags) {
    return enter_rsocket([&] { return accept_one(socket, addr, addrlen, flags); });
}

HAWSER_EXPORT int raccept(int socket, sockaddr* addr, socklen_t* addrlen) {
    return enter_rsocket([&] { return accept_one(socket, addr, addrlen, 0); });
}

HAWSER_EXPORT int rgetsockname(int socket, sockaddr* addr, socklen_t* addrlen) {
    return enter_rsocket([&]() -> Status {
        const auto found = HAWSER_TRY(Socket::find(socket));
        return HAWSER_TRY(found->local_address()).to_caller(addr, addrlen);
    });
}

HAWSER_EXPORT int rgetpeername(int socket, sockaddr* addr, socklen_t* addrlen) {
    return enter_rsocket([&]() -> Status {
        const auto found = HAWSER_TRY(Socket::find(socket));
        return HAWSER_TRY(found->peer_address()).to_caller(addr, addrlen);
    });
}

HAWSER_EXPORT int rsetsockopt(int socket, int level, int optname, const void* optval, socklen_t optlen) {
    return enter_rsocket([&]() -> Status {
        const auto found = HAWSER_TRY(Socket::find(socket));
        if (static_cast<int>(optlen) < 0 || (optval == nullptr && optlen > 0)) {
            return Errno{static_cast<int>(optlen) < 0 ? EINVAL : EFAULT};
        }
        return found->set_option({level, optname}, {static_cast<const uint8_t*>(optval), optlen});
    });
}

HAWSER_EXPORT int rgetsockopt(int socket, int level, int optname, void* optval, socklen_t* optlen) {
    return enter_rsocket([&]() -> Status {
        const auto found = HAWSER_TRY(Socket::find(socket));
        if (optlen == nullptr || (optval == nullptr && *optlen > 0)) {
            return Errno{EFAULT};
        }
        if (static_cast<int>(*optlen) < 0) {
            return Errno{EINVAL};
        }
        return found->get_option({level, optname}, {optval, optlen});
    });
}

HAWSER_EXPORT int rfcntl(int socket, int cmd, ...) {
    va_list arguments;
    va_start(arguments, cmd);
    const int argument = cmd == F_SETFL || cmd == F_SETFD ? va_arg(arguments, int) : 0;
    va_end(arguments);
    return enter_rsocket(
        [&]() -> Result<int> { return HAWSER_TRY(Socket::find(socket))->control(cmd, argument); });
}

HAWSER_EXPORT int hawser_rsocket_kind(int fd) {
    return static_cast<int>(sockets::table::kind_of(fd));
}

HAWSER_EXPORT int hawser_rsocket_inside() {
    return sockets::Inside::now() ? 1 : 0;
}

HAWSER_EXPORT void hawser_rsocket_flush() {
    flush_unless_inside(sockets::process::flush);
}

HAWSER_EXPORT int hawser_rsocket_release() {
    return enter_rsocket(sockets::process::release, nullptr);
}

HAWSER_EXPORT void hawser_close_idle_devices() {
    enter_rsocket([] {
        hawser::cm::Process::get().close_idle_devices();
        return Status{};
    });
}

HAWSER_EXPORT void hawser_expect_error_events() {
    hawser::rdmacm::expects_error_events = true;
}

HAWSER_EXPORT int hawser_watch_forks(void (*before)(), void (*in_parent)(), void (*in_child)()) {
    return enter_rsocket([&] {
        sockets::process::prepare();
        hawser::cm::watch_forks_for_preload({before, in_parent, in_child});
        return Status{};
    });
}

HAWSER_EXPORT int hawser_rsocket_transports(const sockaddr* local) {
    return enter_rsocket(
        [&]() -> Result<int> {
            const auto found = HAWSER_TRY(sockets::process::transports_of(local));
            return (found.infiniband ? HAWSER_OVER_IB : 0) | (found.iwarp ? HAWSER_OVER_IWARP : 0);
        },
        nullptr);
}
