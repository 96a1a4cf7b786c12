// Accepting.
#include <rdma/rsocket.h>

#include "common/base/log.hpp"
#include "common/base/scope_exit.hpp"
#include "librdmacm/api/private.h"
#include "preload/rsockets/calls.hpp"
#include "preload/rsockets/edge.hpp"
#include "preload/rsockets/option_forwarding.hpp"
#include "preload/rsockets/setup/fork_mode.hpp"
#include "preload/rsockets/setup/listening.hpp"
#include "preload/rsockets/waiting.hpp"

namespace hawser::preload::rsockets {
namespace {

// Needs the lock. The kernel socket comes first, so that running out of descriptors loses nothing.
base::Result<int> accept_over_rdma(SocketRecord& listener, sockaddr* address, socklen_t* length, int flags) {
    if ((flags & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) != 0) {
        return base::Errno{EINVAL};
    }
    if (address != nullptr && length == nullptr) {
        return base::Errno{EFAULT};
    }
    const bool native = listener.state == State::native;
    if (!native) {
        want_port(listener);
    }
    if (listener.rsocket < 0 || rsocket_events(listener.rsocket, POLLIN) == 0) {
        return base::Errno{EAGAIN};
    }
    base::Fd fd = HAWSER_TRY(base::Fd::adopt(
        libc::socket(listener.family == AF_INET6 ? AF_INET6 : AF_INET, SOCK_STREAM | flags, 0)));
    base::ScopeExit undo{[&] { forget_descriptor(fd.get()); }};
    const SocketPtr accepted = record_socket(fd.get(), listener.family);
    sockaddr_storage from{};
    socklen_t from_length = sizeof from;
    auto* raw = reinterpret_cast<sockaddr*>(&from);
    accepted->rsocket = HAWSER_TRY(base::from_syscall(
        hawser_raccept4(listener.rsocket, native ? address : raw, native ? length : &from_length, flags)));
    inherit_options(*accepted, listener);
    undo.dismiss();
    enter(*accepted, native ? State::native : State::connected);
    if (!native) {
        accepted->peer = SocketAddress::parse(raw, from_length).value_or(SocketAddress{});
        HAWSER_LOG(info, "preload: connection from %s uses RDMA", accepted->peer.text().c_str());
    }
    if (!native && address != nullptr) {
        static_cast<void>(accepted->peer.as_seen_by(listener.family).to_caller(address, length));
    }
    return fd.release();
}

int accept_in_fork_mode(int listener_fd, Plain plain) {
    const int fd = plain();
    const auto prepare = [&](SocketRecord& listener) -> base::Result<int> {
        base::Fd closed_on_failure{fd};
        const SocketPtr accepted = record_socket(fd, listener.family);
        inherit_options(*accepted, listener);
        prepare_switch(*accepted, SocketAddress::ask(libc::getpeername.address(), fd), true);
        return closed_on_failure.release();
    };
    return fd < 0 ? fd : with_socket(listener_fd, prepare, [&] { return fd; });
}

}  // namespace

int accept_from(int fd, sockaddr* address, socklen_t* length, int flags, Plain plain) {
    for (BlockingCall call;;) {
        State state = State::gone;
        const int accepted = with_socket(
            fd,
            [&](SocketRecord& listener) -> base::Result<int> {
                state = listener.state;
                return state == State::listening || state == State::native
                           ? accept_over_rdma(listener, address, length, flags)
                           : 0;
            },
            [] { return 0; });
        if (state != State::listening && state != State::native) {
            return state == State::tcp_listening ? accept_in_fork_mode(fd, plain) : plain();
        }
        if (accepted >= 0 || errno != EAGAIN || is_nonblocking(fd)) {
            return accepted;
        }
        if (base::to_c(await(fd, Way::in, call)) < 0) {
            return -1;
        }
    }
}

}  // namespace hawser::preload::rsockets
