// Addresses, socket options and ioctl.
#include <fcntl.h>
#include <infiniband/ib.h>
#include <linux/sockios.h>
#include <rdma/rsocket.h>
#include <sys/ioctl.h>

#include <cstring>

#include "preload/calls/edge.hpp"
#include "preload/connector.hpp"
#include "preload/options.hpp"
#include "preload/process.hpp"
#include "rdmacm/private.h"

namespace hawser::preload {
namespace {

int name_of(int fd, sockaddr* address, socklen_t* length, Address::Query* from_rsocket,
            Address::Query* from_kernel) {
    if (route_of(fd).is_kernel()) {
        return from_kernel(fd, address, length);
    }
    const auto ours = [&](Socket& socket) -> base::Result<int> {
        if (socket.state == State::native) {
            return base::from_syscall(from_rsocket(socket.rsocket, address, length));
        }
        if (socket.state == State::inherited) {
            return refuse_inherited(socket);
        }
        if (socket.state != State::connected && socket.state != State::connecting) {
            return base::from_syscall(from_kernel(fd, address, length));
        }
        const Address name = Address::ask(from_rsocket, socket.rsocket);
        if (name.family() == AF_UNSPEC || address == nullptr || length == nullptr ||
            static_cast<int>(*length) < 0) {
            return base::from_syscall(from_kernel(fd, address, length));  // it has the right error
        }
        name.in_family(socket.family).copy_to(address, length);
        return 0;
    };
    return with_socket(fd, ours, [&] { return from_kernel(fd, address, length); });
}

base::Result<int> control_connection(Socket& socket, int fd, unsigned long request, void* argument) {
    const int result = HAWSER_TRY(base::from_syscall(libc::ioctl(fd, request, argument)));
    if (request == FIONBIO && route_for(socket).is_rsocket()) {
        return base::from_syscall(::rfcntl(socket.rsocket, F_SETFL, is_nonblocking(fd) ? O_NONBLOCK : 0));
    }
    if (request != FIONBIO && route_for(socket).is_rsocket()) {
        socklen_t length = sizeof(int);
        const int name = request == FIONREAD ? HAWSER_RDMA_BYTES_READABLE : HAWSER_RDMA_BYTES_UNSENT;
        return base::from_syscall(::rgetsockopt(socket.rsocket, SOL_RDMA, name, argument, &length));
    }
    if (request != FIONBIO && socket.state == State::switching) {
        std::memset(argument, 0, sizeof(int));  // the cue is not the program's
    }
    return result;
}

}  // namespace

HAWSER_INTERPOSE(int, getsockname, int fd, sockaddr* address, socklen_t* length) {
    return name_of(fd, address, length, ::rgetsockname, libc::getsockname.address());
}

HAWSER_INTERPOSE(int, getpeername, int fd, sockaddr* address, socklen_t* length) {
    return name_of(fd, address, length, ::rgetpeername, libc::getpeername.address());
}

HAWSER_INTERPOSE(int, setsockopt, int fd, int level, int name, const void* value, socklen_t length) {
    return with_socket(
        fd, [&](Socket& socket) { return set_option(socket, level, name, value, length); },
        [&] { return libc::setsockopt(fd, level, name, value, length); });
}

HAWSER_INTERPOSE(int, getsockopt, int fd, int level, int name, void* value, socklen_t* length) {
    const int result = with_socket(
        fd, [&](Socket& socket) { return get_option(socket, level, name, value, length); },
        [&] { return libc::getsockopt(fd, level, name, value, length); });
    const int refused = ECONNREFUSED;
    if (result == 0 && level == SOL_SOCKET && name == SO_ERROR && *length == sizeof refused &&
        std::memcmp(value, &refused, sizeof refused) == 0) {
        note_tcp_refusal();
    }
    return result;
}

HAWSER_INTERPOSE(int, ioctl, int fd, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void* argument = va_arg(arguments, void*);
    va_end(arguments);
    const auto in_kernel = [&] { return libc::ioctl(fd, request, argument); };
    const unsigned known = static_cast<unsigned>(request);  // all that the kernel looks at
    if ((known != FIONBIO && known != FIONREAD && known != SIOCOUTQ && known != SIOCOUTQNSD) ||
        route_of(fd).is_kernel()) {
        return in_kernel();
    }
    return with_socket(
        fd, [&](Socket& socket) { return control_connection(socket, fd, known, argument); }, in_kernel);
}

}  // namespace hawser::preload
