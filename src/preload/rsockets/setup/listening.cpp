#include "preload/rsockets/setup/listening.hpp"

#include <rdma/rsocket.h>

#include <algorithm>
#include <map>

#include "common/base/c_edge.hpp"
#include "common/base/log.hpp"
#include "common/base/threads/first_use.hpp"
#include "librdmacm/api/private.h"
#include "preload/rsockets/lock.hpp"
#include "preload/rsockets/option_forwarding.hpp"
#include "preload/rsockets/process_changes.hpp"
#include "preload/rsockets/records.hpp"
#include "preload/rsockets/setup/connecting.hpp"
#include "preload/rsockets/setup/rsocket_keeper.hpp"
#include "preload/settings.hpp"

namespace hawser::preload::rsockets {
namespace {

constexpr std::chrono::milliseconds first_pause{5};
constexpr std::chrono::milliseconds longest_pause{500};
constexpr std::chrono::seconds time_to_take_port{2};

std::atomic<bool> watched_but_unwanted{false};
std::atomic<int> epoll_waits{0};

std::map<uint16_t, base::Clock::time_point>& last_forks() {
    return base::at_first_use([] { return new std::map<uint16_t, base::Clock::time_point>; });
}

bool has_port(const SocketRecord& socket) {
    return socket.rsocket >= 0 && rsocket_option(socket.rsocket, SOL_RDMA, HAWSER_RDMA_VACATE_PORT) == 0;
}

base::Status take_port(SocketRecord& socket) {
    if (socket.rsocket >= 0) {
        HAWSER_TRY(set_rsocket_option(socket.rsocket, SOL_RDMA, HAWSER_RDMA_VACATE_PORT, 0));
    } else if (const base::Status listening =
                   listen_over_rdma(socket, socket.local, socket.listening.backlog);
               !listening) {
        close_rsocket(socket);
        return listening;
    }
    socket.listening.pause = {};
    HAWSER_LOG(info, "preload: listening on %s over RDMA", socket.local.text().c_str());
    enter(socket, State::listening);
    return {};
}

void pursue_port(SocketRecord& socket) {
    Listening& listening = socket.listening;
    if (has_port(socket) || rdma_is_suspended() || (listening.shared && !listening.wanted)) {
        return;
    }
    const int error = take_port(socket).error();
    if (error == 0) {
        return;
    }
    listening.pause = std::clamp(listening.pause * 2, first_pause, longest_pause);
    if (error == EACCES || error == EPERM || error == ENODEV ||
        !keeper::await_time(socket, listening.pause, pursue_port)) {
        HAWSER_LOG(error, "preload: not listening on %s over RDMA: %s", socket.local.text().c_str(),
                   error == EACCES && socket.local.port() < IPPORT_RESERVED
                       ? "a port below 1024 needs CAP_NET_BIND_SERVICE in the process that accepts"
                       : failure_text(error).c_str());
    }
}

base::Status bind_as(const SocketRecord& socket, int rsocket, const SocketAddress& local) {
    if (local.family() == AF_INET6) {
        HAWSER_TRY(set_rsocket_option(rsocket, IPPROTO_IPV6, IPV6_V6ONLY,
                                      kernel_option(socket.fd(), IPPROTO_IPV6, IPV6_V6ONLY)));
    }
    HAWSER_TRY(base::from_syscall(::rbind(rsocket, local.get(), local.size())));
    return {};
}

bool another_has_port(const SocketRecord& socket) {
    const base::Result<int> scout =
        in_network_of(socket, [&] { return ::rsocket(socket.local.family(), SOCK_STREAM, 0); });
    if (!scout) {
        return false;
    }
    const int error = bind_as(socket, *scout, socket.local).error();
    ::rclose(*scout);
    return means_port_is_taken(error);
}

void plan_backlog_check(SocketRecord& socket);

// The connections that came before the fork can't follow the port, and their clients would wait for ever.
void reset_stranded_backlog(SocketRecord& socket) {
    if (socket.listening.wanted) {
        return;
    }
    if (another_has_port(socket)) {
        HAWSER_LOG(error,
                   "preload: resetting the connections that came to %s before a fork, since another process "
                   "serves that port",
                   socket.local.text().c_str());
        leave_port(socket);
    } else {
        plan_backlog_check(socket);
    }
}

void plan_backlog_check(SocketRecord& socket) {
    if (const int error = keeper::await_time(socket, time_to_take_port, reset_stranded_backlog).error()) {
        HAWSER_LOG(error, "preload: connections to %s wait until this process accepts them: %s",
                   socket.local.text().c_str(), failure_text(error).c_str());
    }
}

// Empty if the socket can have an RDMA listener.
std::string obstacle_to_listen(const SocketRecord& socket) {
    // rdma_cm takes a loopback address for a wildcard, which would open the server to other hosts.
    if (socket.local.is_loopback()) {
        return "the address is a loopback one";
    }
    if (const char* option = option_against_rdma(socket)) {
        return option;
    }
    return transports_at(socket, socket.local) == 0 ? failure_text(ENODEV) : "";
}

base::Status listen_on_rdma_alone(SocketRecord& socket, int backlog) {
    if (socket.local.port() == 0) {
        const SocketAddress any = socket.local.as_seen_by(socket.family);
        HAWSER_TRY(base::from_syscall(libc::bind(socket.fd(), any.get(), any.size())));
        socket.local = SocketAddress::ask(libc::getsockname.address(), socket.fd());
    }
    std::string why = obstacle_to_listen(socket);
    int error = EADDRNOTAVAIL;
    if (why.empty()) {
        set_kernel_option(socket.fd(), SOL_SOCKET, SO_REUSEADDR, 1);  // so that iWARP can listen there
        socket.listening = {.backlog = backlog < 0 ? SOMAXCONN : std::max(backlog, 1)};
        error = take_port(socket).error();
        if (error == 0 ||
            (means_port_is_taken(error) && kernel_option(socket.fd(), SOL_SOCKET, SO_REUSEPORT) != 0)) {
            enter(socket, State::listening);
            note_watched_listener(socket);
            return {};
        }
        why = failure_text(error);
    }
    HAWSER_LOG(error, "preload: can't listen on %s, since RDMA is mandatory: %s", socket.local.text().c_str(),
               why.c_str());
    return base::Errno{error};
}

}  // namespace

base::Status start_listening(SocketRecord& socket, int backlog) {
    const LowNumbersHeld held{socket.fd()};
    if (settings().fork_mode) {
        HAWSER_TRY(base::from_syscall(libc::listen(socket.fd(), backlog)));
        enter(socket, State::tcp_listening);
        return {};
    }
    socket.local = SocketAddress::ask(libc::getsockname.address(), socket.fd());
    return listen_on_rdma_alone(socket, backlog);
}

void want_port(SocketRecord& listener) {
    if (!std::exchange(listener.listening.wanted, true)) {
        const LowNumbersHeld held{listener.fd()};
        pursue_port(listener);
    }
}

void want_watched_ports() {
    if (!watched_but_unwanted) {
        return;
    }
    const Lock lock;
    watched_but_unwanted = false;
    for (const SocketPtr& socket : all_sockets()) {
        if (socket->state == State::listening && !socket->watches.empty()) {
            want_port(*socket);
        }
    }
}

EpollWait::EpollWait() {
    ++epoll_waits;
}

EpollWait::~EpollWait() {
    --epoll_waits;
}

void EpollWait::reset_in_child() {
    epoll_waits = 0;
}

void note_watched_listener(SocketRecord& listener) {
    watched_but_unwanted = true;
    if (epoll_waits > 0 && !listener.watches.empty()) {
        want_port(listener);
    }
}

bool port_was_just_shared(uint16_t port) {
    const auto found = last_forks().find(port);
    return found != last_forks().end() && base::Clock::now() < found->second + time_to_take_port;
}

void prepare_to_share(SocketRecord& listener) {
    listener.listening.shared = true;
    if (listener.listening.wanted || listener.rsocket < 0) {
        return;
    }
    // No connection comes once the port is vacated, so none can slip between the count and the close.
    if (!set_rsocket_option(listener.rsocket, SOL_RDMA, HAWSER_RDMA_VACATE_PORT, 1) ||
        rsocket_option(listener.rsocket, SOL_RDMA, HAWSER_RDMA_WAITING) == 0) {
        leave_port(listener);
    }
}

void share_listener(SocketRecord& listener, bool in_child) {
    last_forks()[listener.local.port()] = base::Clock::now();
    if (in_child) {
        drop_rdma(listener);
        listener.listening.wanted = false;
        note_watched_listener(listener);
    } else if (!listener.listening.wanted && listener.rsocket >= 0) {
        plan_backlog_check(listener);
    }
}

void leave_port(SocketRecord& listener) {
    drop_rdma(listener);
    enter(listener, State::listening);
}

void return_to_port(SocketRecord& listener) {
    pursue_port(listener);
}

// rdma_cm gives the second where one of the two addresses is a wildcard.
bool means_port_is_taken(int error) {
    return error == EADDRINUSE || error == EADDRNOTAVAIL;
}

base::Status listen_over_rdma(SocketRecord& socket, const SocketAddress& local, int backlog) {
    HAWSER_TRY(open_rsocket(socket, local.family()));
    // In fork mode the listener takes one client, and must not answer others.
    HAWSER_TRY(
        set_rsocket_option(socket.rsocket, SOL_RDMA, HAWSER_RDMA_DEFER_ACCEPT, settings().fork_mode ? 1 : 0));
    HAWSER_TRY(bind_as(socket, socket.rsocket, local));
    HAWSER_TRY(base::from_syscall(::rlisten(socket.rsocket, backlog)));
    return {};
}

}  // namespace hawser::preload::rsockets
