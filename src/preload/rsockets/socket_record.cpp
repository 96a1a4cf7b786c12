#include "preload/rsockets/socket_record.hpp"

#include <fcntl.h>
#include <linux/sockios.h>
#include <rdma/rsocket.h>
#include <sys/eventfd.h>

#include <utility>

#include "common/base/network_namespace.hpp"
#include "librdmacm/api/private.h"
#include "preload/libc.hpp"
#include "preload/rsockets/lock.hpp"
#include "preload/rsockets/mixed_epoll_set.hpp"
#include "preload/rsockets/option_forwarding.hpp"
#include "preload/rsockets/records.hpp"
#include "preload/rsockets/setup/rsocket_keeper.hpp"

namespace hawser::preload::rsockets {

DescriptorRoute route_for(const SocketRecord& socket) {
    switch (socket.state) {
        case State::connected:
        case State::native:
            return DescriptorRoute::to_rsocket(socket.rsocket);
        case State::fresh:
        case State::tcp_listening:
        case State::gone:
            return DescriptorRoute::recorded();
        default:
            return DescriptorRoute::indirect();
    }
}

bool waits_on_kernel(const SocketRecord& socket) {
    switch (socket.state) {
        case State::connecting:
        case State::connected:
        case State::switching:
        case State::native:
        case State::listening:
            return false;
        default:
            return true;
    }
}

bool waits_on_rsocket(const SocketRecord& socket) {
    return socket.rsocket >= 0 && (socket.state == State::connected || socket.state == State::native ||
                                   socket.state == State::listening);
}

void enter(SocketRecord& socket, State state) {
    socket.state = state;
    for (const int fd : socket.fds) {
        set_route(fd, route_for(socket));
    }
    update_watches(socket);
    if (const std::shared_ptr<base::Fd> change = std::exchange(socket.change, nullptr)) {
        ::eventfd_write(change->get(), 1);
    }
}

base::Result<std::shared_ptr<base::Fd>> change_signal(SocketRecord& socket) {
    if (!socket.change) {
        socket.change = std::make_shared<base::Fd>(HAWSER_TRY(own_descriptor(::eventfd(0, EFD_CLOEXEC))));
    }
    return socket.change;
}

base::Result<int> in_network_of(const SocketRecord& socket, const std::function<int()>& call) {
    // This needs CAP_NET_ADMIN. A process that lacks it is unlikely to have changed its namespace.
    const base::Fd home{libc::ioctl(socket.fd(), static_cast<unsigned long>(SIOCGSKNS))};
    const auto step = [&] { return base::from_syscall(call()); };
    return home ? base::in_network_namespace(home.get(), step) : step();
}

int transports_at(const SocketRecord& socket, const SocketAddress& local) {
    const auto transports = in_network_of(socket, [&] { return hawser_rsocket_transports(local.get()); });
    return transports ? *transports : 0;
}

base::Status open_rsocket(SocketRecord& socket, int family) {
    socket.rsocket =
        HAWSER_TRY(in_network_of(socket, [&] { return ::rsocket(family, SOCK_STREAM | SOCK_NONBLOCK, 0); }));
    copy_options_to_rsocket(socket, socket.rsocket);
    return {};
}

void close_rsocket(SocketRecord& socket) {
    keeper::forget(socket);
    const int rsocket = std::exchange(socket.rsocket, -1);
    for (EpollEntry& watch : socket.watches) {
        watch.in_rdma = false;  // a closed rsocket leaves its sets
    }
    if (rsocket >= 0 && (socket.state == State::connected || socket.state == State::native)) {
        close_after_unlock(rsocket);
    } else if (rsocket >= 0) {
        ::rclose(rsocket);
    }
}

void enter_connected(SocketRecord& socket) {
    ::rfcntl(socket.rsocket, F_SETFL, is_nonblocking(socket.fd()) ? O_NONBLOCK : 0);
    enter(socket, State::connected);
}

void drop_rdma(SocketRecord& socket) {
    close_rsocket(socket);
    socket.switching.tcp.reset();
}

void make_ordinary(SocketRecord& socket) {
    const SocketPtr alive = socket.shared_from_this();
    drop_rdma(socket);
    enter(socket, State::gone);
    while (!socket.fds.empty()) {
        forget_descriptor(socket.fds.back());
    }
}

void reset_on_close(SocketRecord& socket, bool on) {
    if (socket.state == State::connected) {
        const linger chosen = on ? linger{1, 0} : kernel_option<linger>(socket.fd(), SOL_SOCKET, SO_LINGER);
        ::rsetsockopt(socket.rsocket, SOL_SOCKET, SO_LINGER, &chosen, sizeof chosen);
    }
}

short rsocket_events(int rsocket, short events) {
    pollfd entry{rsocket, events, 0};
    ::rpoll(&entry, 1, 0);
    return entry.revents;
}

}  // namespace hawser::preload::rsockets
