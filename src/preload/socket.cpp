#include "preload/socket.hpp"

#include <fcntl.h>
#include <rdma/rsocket.h>
#include <sys/eventfd.h>

#include <utility>

#include "preload/epoll_set.hpp"
#include "preload/keeper.hpp"
#include "preload/libc.hpp"
#include "preload/lock.hpp"
#include "preload/options.hpp"
#include "preload/records.hpp"
#include "preload/settings.hpp"

namespace hawser::preload {

Route route_for(const Socket& socket) {
    switch (socket.state) {
        case State::connected:
        case State::native:
            return Route::to_rsocket(socket.rsocket);
        case State::fresh:
        case State::tcp_listening:
        case State::gone:
            return Route::recorded();
        default:
            return Route::indirect();
    }
}

bool waits_on_kernel(const Socket& socket) {
    switch (socket.state) {
        case State::connecting:
        case State::connected:
        case State::switching:
        case State::native:
            return false;
        case State::listening:
            return !rdma_is_mandatory();
        default:
            return true;
    }
}

bool waits_on_rsocket(const Socket& socket) {
    return socket.rsocket >= 0 && (socket.state == State::connected || socket.state == State::native ||
                                   socket.state == State::listening);
}

void enter(Socket& socket, State state) {
    socket.state = state;
    for (const int fd : socket.fds) {
        set_route(fd, route_for(socket));
    }
    update_watches(socket);
    if (const std::shared_ptr<base::Fd> change = std::exchange(socket.change, nullptr)) {
        ::eventfd_write(change->get(), 1);
    }
}

base::Result<std::shared_ptr<base::Fd>> change_signal(Socket& socket) {
    if (!socket.change) {
        socket.change = std::make_shared<base::Fd>(HAWSER_TRY(own_descriptor(::eventfd(0, EFD_CLOEXEC))));
    }
    return socket.change;
}

base::Status open_rsocket(Socket& socket, int family) {
    socket.rsocket = HAWSER_TRY(base::from_syscall(::rsocket(family, SOCK_STREAM | SOCK_NONBLOCK, 0)));
    copy_options_to_rsocket(socket, socket.rsocket);
    return {};
}

void close_rsocket(Socket& socket) {
    keeper::forget(socket);
    const int rsocket = std::exchange(socket.rsocket, -1);
    for (Watch& watch : socket.watches) {
        watch.in_rdma = false;  // a closed rsocket leaves its sets
    }
    if (rsocket >= 0 && (socket.state == State::connected || socket.state == State::native)) {
        close_after_unlock(rsocket);
    } else if (rsocket >= 0) {
        ::rclose(rsocket);
    }
}

void enter_connected(Socket& socket) {
    ::rfcntl(socket.rsocket, F_SETFL, is_nonblocking(socket.fd()) ? O_NONBLOCK : 0);
    enter(socket, State::connected);
}

void drop_rdma(Socket& socket) {
    close_rsocket(socket);
    socket.listening.lease.reset();  // after the port, which the next holder binds at once
    socket.listening.leased = false;
    socket.switching.tcp.reset();
}

void make_ordinary(Socket& socket) {
    const SocketPtr alive = socket.shared_from_this();
    drop_rdma(socket);
    enter(socket, State::gone);
    while (!socket.fds.empty()) {
        forget_descriptor(socket.fds.back());
    }
}

bool is_nonblocking(int fd) {
    return (libc::fcntl(fd, F_GETFL) & O_NONBLOCK) != 0;
}

short kernel_events(int fd, short events) {
    pollfd entry{fd, events, 0};
    libc::poll(&entry, 1, 0);
    return entry.revents;
}

short rsocket_events(int rsocket, short events) {
    pollfd entry{rsocket, events, 0};
    ::rpoll(&entry, 1, 0);
    return entry.revents;
}

}  // namespace hawser::preload
