// socket, bind, listen, connect and shutdown.
#include <infiniband/ib.h>
#include <rdma/rsocket.h>

#include <utility>

#include "librdmacm/api/private.h"
#include "preload/rsockets/calls.hpp"
#include "preload/rsockets/edge.hpp"
#include "preload/rsockets/option_forwarding.hpp"
#include "preload/rsockets/process_changes.hpp"
#include "preload/rsockets/setup/connecting.hpp"
#include "preload/rsockets/setup/fork_mode.hpp"
#include "preload/rsockets/setup/listening.hpp"
#include "preload/rsockets/waiting.hpp"
#include "preload/settings.hpp"

namespace hawser::preload::rsockets {
namespace {

constexpr int type_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

bool is_selected(int domain, int type, int protocol) {
    return (domain == AF_INET || domain == AF_INET6 || domain == AF_IB) && hawser_rsocket_inside() == 0 &&
           settings().policy == Policy::require &&
           settings().config.selects(program_invocation_short_name, domain, type & ~type_flags, protocol);
}

base::Result<int> open_selected(int domain, int type, int protocol) {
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
        return error;
    }
    return fd.release();
}

// A server's workers may get a bound socket through exec or a message, and then listen on it.
base::Status record_if_unconnected_tcp(int fd) {
    const int family = kernel_option(fd, SOL_SOCKET, SO_DOMAIN);
    if (kernel_option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP &&
        is_selected(family, kernel_option(fd, SOL_SOCKET, SO_TYPE), IPPROTO_TCP) && preload_is_active(fd) &&
        SocketAddress::ask(libc::getpeername.address(), fd).family() == AF_UNSPEC) {
        const Lock lock;
        record_socket(fd, family);
    }
    return {};
}

base::Status listen_on_socket(SocketRecord& socket, int backlog) {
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

// Nothing if the kernel would refuse the call, which is then left to it.
std::optional<SocketAddress> destination_of(const SocketRecord& socket, const sockaddr* address,
                                            socklen_t length) {
    const std::optional<SocketAddress> peer = SocketAddress::parse(address, length);
    if (!peer || address->sa_family != socket.family ||
        (peer->family() != socket.family && kernel_option(socket.fd(), IPPROTO_IPV6, IPV6_V6ONLY) != 0) ||
        SocketAddress::ask(libc::getpeername.address(), socket.fd()).family() != AF_UNSPEC) {
        return std::nullopt;
    }
    return peer;
}

enum class NextStep { none, kernel, kernel_then_switch, wait };

base::Result<NextStep> connect_natively(const SocketRecord& socket, const sockaddr* address,
                                        socklen_t length) {
    const int flags = ::rfcntl(socket.rsocket, F_GETFL);
    ::rfcntl(socket.rsocket, F_SETFL, flags | O_NONBLOCK);
    const int error = base::from_syscall(::rconnect(socket.rsocket, address, length)).error();
    ::rfcntl(socket.rsocket, F_SETFL, flags);
    if ((error == EINPROGRESS || error == EALREADY) && (flags & O_NONBLOCK) == 0) {
        return NextStep::wait;
    }
    return error == 0 ? base::Result<NextStep>{NextStep::none} : base::Errno{error};
}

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
            return connect_natively(*socket, address, length);
        default:
            return NextStep::kernel;
    }
    const std::optional<SocketAddress> peer = destination_of(*socket, address, length);
    if (!peer || settings().fork_mode) {
        return peer ? NextStep::kernel_then_switch : NextStep::kernel;
    }
    HAWSER_TRY(start_connect(*socket, *peer));
    return is_nonblocking(fd) ? base::Result<NextStep>{base::Errno{EINPROGRESS}} : NextStep::wait;
}

int connect_in_fork_mode(int fd, const sockaddr* address, socklen_t length, Plain plain) {
    const int result = plain();
    if (const int error = errno; result == 0 || error == EINPROGRESS || error == EINTR) {
        const auto prepare = [&](SocketRecord& socket) {
            if (socket.state == State::fresh) {
                prepare_switch(socket, *SocketAddress::parse(address, length), false);
            }
            return base::Status{};
        };
        if (with_socket(fd, prepare, [] { return 0; }) < 0) {
            return -1;
        }
    }
    return result;
}

base::Result<int> shut_down_socket(SocketRecord& socket, int how) {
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

bool selects_this_program() {
    const auto selects = []() -> base::Result<int> {
        return is_selected(AF_INET, SOCK_STREAM, 0) || is_selected(AF_INET6, SOCK_STREAM, 0) ? 1 : 0;
    };
    return is_chosen() && answer(selects) == 1;
}

int open_socket(int domain, int type, int protocol, Plain plain) {
    if (domain != AF_INET && domain != AF_INET6 && domain != AF_IB) {
        return plain();
    }
    return answer([&] {
        return is_selected(domain, type, protocol) ? open_selected(domain, type, protocol)
                                                   : base::from_syscall(plain());
    });
}

int bind_socket(int fd, const sockaddr* address, socklen_t length, Plain plain) {
    const auto ours = [&](SocketRecord& socket) -> base::Result<int> {
        return socket.state == State::native ? base::from_syscall(::rbind(socket.rsocket, address, length))
                                             : base::Errno{EINVAL};
    };
    return carries(fd) ? with_socket(fd, ours, plain) : plain();
}

int listen_on(int fd, int backlog, Plain plain) {
    if (route_of(fd).is_ordinary() && is_chosen()) {
        (void)answer([&] { return record_if_unconnected_tcp(fd); });
    }
    return with_socket(fd, [&](SocketRecord& socket) { return listen_on_socket(socket, backlog); }, plain);
}

int connect_socket(int fd, const sockaddr* address, socklen_t length, Plain plain) {
    for (BlockingCall call; !route_of(fd).is_ordinary();) {
        NextStep next = NextStep::none;
        const auto begin = [&]() -> base::Status {
            next = HAWSER_TRY(begin_connect(fd, address, length));
            return {};
        };
        if (const int result = answer(begin); next == NextStep::none) {
            return result;
        }
        if (next != NextStep::wait) {
            return next == NextStep::kernel ? plain() : connect_in_fork_mode(fd, address, length, plain);
        }
        // Asking again collects the outcome.
        if (const int error = await(fd, Way::out, call).error(); error != 0) {
            return base::to_c(base::Errno{error == EAGAIN ? EINPROGRESS : error});
        }
    }
    return plain();
}

int shut_down(int fd, int how, Plain plain) {
    // In fork mode, the direction that stays open must be on RDMA first.
    const auto has_settled = [&]() -> base::Status { return base::Errno{settle(fd).error()}; };
    for (BlockingCall call; route_of(fd).is_indirect() && how != SHUT_RDWR && settings().fork_mode;) {
        if (answer(has_settled) == 0) {
            break;
        }
        if (errno != EAGAIN || base::to_c(await(fd, Way::out, call)) < 0) {
            return -1;
        }
    }
    return with_socket(fd, [&](SocketRecord& socket) { return shut_down_socket(socket, how); }, plain);
}

}  // namespace hawser::preload::rsockets
