#include "preload/acceptor.hpp"

#include <fcntl.h>
#include <rdma/rsocket.h>

#include "base/log.hpp"
#include "base/scope_exit.hpp"
#include "preload/fork_mode.hpp"
#include "preload/libc.hpp"
#include "preload/listener.hpp"
#include "preload/lock.hpp"
#include "preload/options.hpp"
#include "preload/records.hpp"
#include "preload/settings.hpp"
#include "preload/waiting.hpp"
#include "rdmacm/private.h"

namespace hawser::preload {
namespace {

struct AcceptCall {
    int fd;
    sockaddr* address;
    socklen_t* length;
    int flags;
};

// Needs the lock. The kernel socket comes first, so that running out of descriptors loses nothing.
template <class Accept>
base::Result<SocketPtr> adopt_accepted(const Socket& listener, int flags, Accept accept) {
    const int family = listener.family == AF_INET6 ? AF_INET6 : AF_INET;
    base::Fd fd = HAWSER_TRY(base::Fd::adopt(libc::socket(family, SOCK_STREAM | flags, 0)));
    base::ScopeExit undo{[&] { forget_descriptor(fd.get()); }};
    SocketPtr accepted = record_socket(fd.get(), listener.family);
    accepted->rsocket = HAWSER_TRY(accept());
    inherit_options(*accepted, listener);
    undo.dismiss();
    fd.release();
    return accepted;
}

base::Result<int> accept_over_rdma(Socket& listener, const AcceptCall& call) {
    const Lock lock;
    if (listener.rsocket < 0 || rsocket_events(listener.rsocket, POLLIN) == 0) {
        return base::Errno{EAGAIN};
    }
    sockaddr_storage from{};
    socklen_t length = sizeof from;
    auto* raw = reinterpret_cast<sockaddr*>(&from);
    const SocketPtr accepted = HAWSER_TRY(adopt_accepted(listener, call.flags, [&] {
        return base::from_syscall(hawser_raccept4(listener.rsocket, raw, &length, 0));
    }));
    accepted->peer = Address::parse(raw, length).value_or(Address{});
    enter_connected(*accepted);
    if (call.address != nullptr) {
        accepted->peer.in_family(listener.family).copy_to(call.address, call.length);
    }
    HAWSER_LOG(info, "preload: connection from %s uses RDMA", accepted->peer.text().c_str());
    return accepted->fd();
}

base::Result<int> accept_natively(Socket& listener, int rsocket, const AcceptCall& call) {
    const int accepted_rsocket = HAWSER_TRY([&] {
        const base::CancelWindow window;
        return base::from_syscall(hawser_raccept4(rsocket, call.address, call.length, call.flags));
    }());
    const Lock lock;
    const base::Result<SocketPtr> accepted =
        adopt_accepted(listener, call.flags, [&] { return base::Result<int>{accepted_rsocket}; });
    if (!accepted) {
        close_after_unlock(accepted_rsocket);
        return base::Errno{accepted.error()};
    }
    enter(**accepted, State::native);
    return (*accepted)->fd();
}

base::Result<int> accept_in_kernel(const AcceptCall& call) {
    const base::CancelWindow window;
    return base::from_syscall(libc::accept4(call.fd, call.address, call.length, call.flags));
}

int note_tcp_connection(const Socket& listener, int fd) {
    if (settings().fork_mode) {
        const Lock lock;
        const SocketPtr accepted = record_socket(fd, listener.family);
        inherit_options(*accepted, listener);
        prepare_switch(*accepted, Address::ask(libc::getpeername.address(), fd), true);
    } else {
        HAWSER_LOG(info, "preload: connection from %s uses TCP",
                   Address::ask(libc::getpeername.address(), fd).text().c_str());
    }
    return fd;
}

// EAGAIN only if another process holds the lock.
bool lock_listener_file(int fd, short type) {
    struct flock64 whole{};
    whole.l_type = type;
    return libc::fcntl64(fd, F_SETLK64, &whole) == 0 || (errno != EAGAIN && errno != EACCES);
}

// A blocking listener's flag is shared with other processes, so it can't be changed for one call.
// Instead, threads and processes take turns to look and then accept, and so none is left asleep in
// the kernel, deaf to RDMA.
base::Result<int> accept_without_sleeping(Socket& listener, const AcceptCall& call) {
    if (kernel_events(call.fd, POLLIN) == 0 || listener.listening.in_tcp_accept.exchange(true)) {
        return base::Errno{EAGAIN};
    }
    const base::ScopeExit end_turn{[&] {
        lock_listener_file(call.fd, F_UNLCK);
        listener.listening.in_tcp_accept = false;
    }};
    if (!lock_listener_file(call.fd, F_WRLCK) || kernel_events(call.fd, POLLIN) == 0) {
        return base::Errno{EAGAIN};
    }
    return accept_in_kernel(call);
}

base::Result<int> accept_over_tcp(Socket& listener, const AcceptCall& call, bool blocking) {
    if (rdma_is_mandatory()) {
        return base::Errno{EAGAIN};
    }
    return note_tcp_connection(
        listener, HAWSER_TRY(blocking ? accept_without_sleeping(listener, call) : accept_in_kernel(call)));
}

base::Result<int> accept_from_either(Socket& listener, const AcceptCall& call, bool blocking,
                                     bool rdma_first) {
    const auto from = [&](bool rdma) {
        return rdma ? accept_over_rdma(listener, call) : accept_over_tcp(listener, call, blocking);
    };
    const base::Result<int> first = from(rdma_first);
    if (first) {
        return first;
    }
    const base::Result<int> second = from(!rdma_first);
    return second.error() == EAGAIN ? first : second;
}

}  // namespace

base::Result<int> accept_connection(int fd, sockaddr* address, socklen_t* length, int flags) {
    if ((flags & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) != 0) {
        return base::Errno{EINVAL};
    }
    if (address != nullptr && length == nullptr) {
        return base::Errno{EFAULT};
    }
    const AcceptCall call{fd, address, length, flags};
    for (SocketWait wait{fd, SO_RCVTIMEO};;) {
        SocketPtr listener;
        State state = State::gone;
        bool rdma_first = false;
        {
            const Lock lock;
            listener = find_socket(fd);
            state = listener ? listener->state : State::gone;
            if (state == State::listening) {
                want_port(*listener);
                rdma_first = std::exchange(listener->listening.rdma_next, !listener->listening.rdma_next);
            }
        }
        if (const Route route = route_of(fd); state == State::native && route.is_rsocket()) {
            return accept_natively(*listener, route.rsocket(), call);
        }
        if (state == State::tcp_listening) {
            return note_tcp_connection(*listener, HAWSER_TRY(accept_in_kernel(call)));
        }
        if (state != State::listening) {
            return accept_in_kernel(call);
        }
        const bool blocking = !is_nonblocking(fd);
        const base::Result<int> accepted = accept_from_either(*listener, call, blocking, rdma_first);
        if (accepted.error() != EAGAIN || !blocking) {
            return accepted;
        }
        HAWSER_TRY(wait.until_readable(fd));
    }
}

}  // namespace hawser::preload
