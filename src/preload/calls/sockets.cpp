// socket, bind, listen, accept, connect and shutdown.
#include <fcntl.h>
#include <infiniband/ib.h>
#include <rdma/rsocket.h>

#include <utility>

#include "base/log.hpp"
#include "base/text.hpp"
#include "preload/acceptor.hpp"
#include "preload/calls/edge.hpp"
#include "preload/connector.hpp"
#include "preload/fork_mode.hpp"
#include "preload/listener.hpp"
#include "preload/options.hpp"
#include "preload/process.hpp"
#include "preload/settings.hpp"
#include "preload/waiting.hpp"
#include "rdmacm/private.h"

namespace hawser::preload {
namespace {

constexpr int type_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

bool is_selected(int domain, int type, int protocol) {
    return (domain == AF_INET || domain == AF_INET6 || domain == AF_IB) && hawser_rsocket_inside() == 0 &&
           settings().config.selects(program_invocation_short_name, domain, type & ~type_flags, protocol);
}

base::Result<int> open_socket(int domain, int type, int protocol) {
    base::Fd fd =
        HAWSER_TRY(base::Fd::adopt(libc::socket(domain == AF_IB ? AF_INET : domain, type, protocol)));
    if (!preload_is_active(fd.get())) {
        return domain == AF_IB ? base::Result<int>{base::Errno{EAFNOSUPPORT}} : fd.release();
    }
    const Lock lock;
    const SocketPtr socket = record_socket(fd.get(), domain);
    if (domain == AF_IB || (type & ~type_flags) == SOCK_DGRAM) {
        const LowNumbersHeld held{fd.get()};
        socket->rsocket = ::rsocket(domain, type, protocol);
        if (socket->rsocket >= 0) {
            copy_options_to_rsocket(*socket, socket->rsocket);
            enter(*socket, State::native);
            return fd.release();
        }
        const base::Errno error = base::last_errno();
        make_ordinary(*socket);
        if (domain == AF_IB || rdma_is_mandatory()) {
            return error;
        }
    }
    return fd.release();
}

// A server's workers may get a bound socket through exec or a message, and then listen on it.
base::Status record_if_unconnected_tcp(int fd) {
    const int family = kernel_option(fd, SOL_SOCKET, SO_DOMAIN);
    if (kernel_option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP &&
        is_selected(family, kernel_option(fd, SOL_SOCKET, SO_TYPE), IPPROTO_TCP) && preload_is_active(fd) &&
        Address::ask(libc::getpeername.address(), fd).family() == AF_UNSPEC) {
        const Lock lock;
        record_socket(fd, family);
    }
    return {};
}

base::Status listen_on(Socket& socket, int backlog) {
    switch (socket.state) {
        case State::fresh:
            return start_listening(socket, backlog);
        case State::native:
            HAWSER_TRY(base::from_syscall(::rlisten(socket.rsocket, backlog)));
            return {};
        case State::listening:
        case State::tcp_listening:
            if (socket.rsocket >= 0) {
                ::rlisten(socket.rsocket, backlog);
            }
            if (waits_on_kernel(socket)) {
                HAWSER_TRY(base::from_syscall(libc::listen(socket.fd(), backlog)));
            }
            return {};
        default:
            return base::Errno{EINVAL};
    }
}

int connect_in_kernel(int fd, const sockaddr* address, socklen_t length) {
    const int result = libc::connect(fd, address, length);
    if (result < 0 && errno == ECONNREFUSED) {
        note_tcp_refusal();
    }
    return result;
}

// Nothing if the kernel would refuse the call, which is then left to it.
std::optional<Address> destination_of(const Socket& socket, const sockaddr* address, socklen_t length) {
    const std::optional<Address> peer = Address::parse(address, length);
    if (!peer || address->sa_family != socket.family ||
        (peer->family() != socket.family && kernel_option(socket.fd(), IPPROTO_IPV6, IPV6_V6ONLY) != 0) ||
        Address::ask(libc::getpeername.address(), socket.fd()).family() != AF_UNSPEC) {
        return std::nullopt;
    }
    return peer;
}

enum class NextStep { none, kernel, kernel_then_switch, rsocket, wait };

base::Result<NextStep> begin_connect(int fd, const sockaddr* address, socklen_t length) {
    const Lock lock;
    const SocketPtr socket = find_socket(fd);
    const State state = socket ? socket->state : State::gone;
    if ((state == State::connected || state == State::connecting) && address != nullptr &&
        length >= sizeof(sa_family_t) && address->sa_family == AF_UNSPEC) {
        drop_rdma(*socket);
        enter(*socket, State::fresh);
        return NextStep::none;
    }
    switch (state) {
        case State::fresh:
            break;
        case State::connecting:
            return is_nonblocking(fd) ? base::Result<NextStep>{base::Errno{EALREADY}} : NextStep::wait;
        case State::connected:
            return std::exchange(socket->attempt.unreported, false) ? base::Result<NextStep>{NextStep::none}
                                                                    : base::Errno{EISCONN};
        case State::failed:
            enter(*socket, State::fresh);
            return base::Errno{socket->attempt.error};
        case State::listening:
            return base::Errno{EISCONN};
        case State::inherited:
            return refuse_inherited(*socket);
        case State::native:
            return NextStep::rsocket;
        default:
            return NextStep::kernel;
    }
    const std::optional<Address> peer = destination_of(*socket, address, length);
    if (!peer || settings().fork_mode) {
        return peer ? NextStep::kernel_then_switch : NextStep::kernel;
    }
    HAWSER_TRY(start_connect(*socket, *peer));
    if (socket->state != State::connecting) {
        return NextStep::kernel;
    }
    return is_nonblocking(fd) ? base::Result<NextStep>{base::Errno{EINPROGRESS}} : NextStep::wait;
}

base::Result<int> connect_socket(int fd, const sockaddr* address, socklen_t length) {
    const NextStep next = HAWSER_TRY(begin_connect(fd, address, length));
    if (next == NextStep::none) {
        return 0;
    }
    if (next == NextStep::rsocket) {
        const base::CancelWindow window;
        return base::from_syscall(::rconnect(route_of(fd).rsocket(), address, length));
    }
    if (next == NextStep::wait) {
        const base::Result<Route> settled = settle(fd, true, SO_SNDTIMEO);
        // Asking again collects the outcome, from us or from the kernel.
        const base::Result<int> outcome =
            settled ? connect_socket(fd, address, length) : base::Errno{settled.error()};
        const bool timed_out = outcome.error() == EAGAIN || outcome.error() == EALREADY;
        return timed_out ? base::Errno{EINPROGRESS} : outcome;
    }
    const base::Result<int> result = [&] {
        const base::CancelWindow window;
        return base::from_syscall(connect_in_kernel(fd, address, length));
    }();
    if (next == NextStep::kernel_then_switch &&
        (result || result.error() == EINPROGRESS || result.error() == EINTR)) {
        const Lock lock;
        if (const SocketPtr socket = find_socket(fd); socket && socket->state == State::fresh) {
            prepare_switch(*socket, *Address::parse(address, length), false);
        }
    }
    return result;
}

base::Result<int> shut_down(Socket& socket, int how) {
    const int fd = socket.fd();
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR) {
        return base::Errno{EINVAL};
    }
    if (socket.state == State::inherited) {
        return refuse_inherited(socket);
    }
    if (socket.state == State::connecting) {
        fail_connect(socket, ECONNRESET);
        return 0;
    }
    if (route_for(socket).is_rsocket()) {
        return base::from_syscall(::rshutdown(socket.rsocket, how));
    }
    if (socket.state == State::listening) {
        libc::shutdown(fd, how);
        if (how != SHUT_WR) {
            drop_rdma(socket);
            socket.listening.wanted = socket.listening.offered = false;
            enter(socket, State::fresh);
        }
        return 0;
    }
    if (socket.state == State::switching) {
        make_ordinary(socket);
    }
    return base::from_syscall(libc::shutdown(fd, how));
}

}  // namespace

HAWSER_INTERPOSE(int, socket, int domain, int type, int protocol) {
    if (domain != AF_INET && domain != AF_INET6 && domain != AF_IB) {
        return libc::socket(domain, type, protocol);
    }
    return answer([&] {
        return is_selected(domain, type, protocol) ? open_socket(domain, type, protocol)
                                                   : base::from_syscall(libc::socket(domain, type, protocol));
    });
}

HAWSER_INTERPOSE(int, bind, int fd, const sockaddr* address, socklen_t length) {
    if (route_of(fd).is_kernel()) {
        return libc::bind(fd, address, length);
    }
    return with_socket(
        fd,
        [&](Socket& socket) -> base::Result<int> {
            return socket.state == State::native
                       ? base::from_syscall(::rbind(socket.rsocket, address, length))
                       : base::Errno{EINVAL};
        },
        [&] { return libc::bind(fd, address, length); });
}

HAWSER_INTERPOSE(int, listen, int fd, int backlog) {
    if (route_of(fd).is_ordinary() && host_has_rdma_cm()) {
        (void)answer([&] { return record_if_unconnected_tcp(fd); });
    }
    return with_socket(
        fd, [&](Socket& socket) { return listen_on(socket, backlog); },
        [&] { return libc::listen(fd, backlog); });
}

HAWSER_INTERPOSE(int, accept4, int fd, sockaddr* address, socklen_t* length, int flags) {
    if (route_of(fd).is_ordinary()) {
        return libc::accept4(fd, address, length, flags);
    }
    return answer([&] { return accept_connection(fd, address, length, flags); });
}

HAWSER_INTERPOSE(int, accept, int fd, sockaddr* address, socklen_t* length) {
    return route_of(fd).is_ordinary() ? libc::accept(fd, address, length)
                                      : interposed_accept4(fd, address, length, 0);
}

HAWSER_INTERPOSE(int, connect, int fd, const sockaddr* address, socklen_t length) {
    if (route_of(fd).is_ordinary()) {
        return connect_in_kernel(fd, address, length);
    }
    return answer([&] { return connect_socket(fd, address, length); });
}

HAWSER_INTERPOSE(int, shutdown, int fd, int how) {
    // In fork mode, the direction that stays open must first know which way it goes.
    const auto await_switch = [&]() -> base::Status {
        HAWSER_TRY(settle(fd, true, SO_SNDTIMEO));
        return {};
    };
    if (route_of(fd).is_indirect() && how != SHUT_RDWR && settings().fork_mode && answer(await_switch) < 0) {
        return -1;
    }
    return with_socket(
        fd, [&](Socket& socket) { return shut_down(socket, how); }, [&] { return libc::shutdown(fd, how); });
}

}  // namespace hawser::preload
