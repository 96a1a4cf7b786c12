#include "preload/listener.hpp"

#include <rdma/rsocket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>

#include "base/c_edge.hpp"
#include "base/first_use.hpp"
#include "base/log.hpp"
#include "preload/connector.hpp"
#include "preload/keeper.hpp"
#include "preload/libc.hpp"
#include "preload/lock.hpp"
#include "preload/options.hpp"
#include "preload/process.hpp"
#include "preload/records.hpp"
#include "preload/settings.hpp"
#include "rdmacm/private.h"

namespace hawser::preload {
namespace {

constexpr std::chrono::milliseconds first_pause{5};
constexpr std::chrono::milliseconds longest_pause{2000};
constexpr std::chrono::seconds handover_time{2};

struct Listeners {
    std::vector<std::weak_ptr<Socket>> known;
    std::vector<uint16_t> ports_at_fork;
    base::Clock::time_point last_fork;
};

Listeners& listeners() {
    return base::at_first_use([] { return new Listeners; });
}

std::atomic<bool> watched_but_unwanted{false};

void pursue_port(Socket& socket);

// Opens listening.lease, and binds or connects it to the port's name.
base::Status reach_lease(Socket& socket, int (*reach)(int, const sockaddr*, socklen_t)) {
    socket.listening.lease =
        HAWSER_TRY(own_descriptor(libc::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)));
    sockaddr_un name{AF_UNIX, {}};
    const size_t size =
        ("hawser-preload/" + socket.local.text()).copy(name.sun_path + 1, sizeof name.sun_path - 1);
    const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + size);
    HAWSER_TRY(
        base::from_syscall(reach(socket.listening.lease.get(), reinterpret_cast<sockaddr*>(&name), length)));
    return {};
}

// Answering early lets a client's connect end before accept, as on TCP. But such a connection is
// lost if the port moves to another process, while a client that is left waiting turns to TCP.
void answer_early(const Socket& socket, bool early) {
    if (socket.rsocket >= 0) {
        (void)set_rsocket_option(socket.rsocket, SOL_RDMA, HAWSER_RDMA_DEFER_ACCEPT, early ? 0 : 1);
    }
}

void yield_port(Socket& socket) {
    if (kernel_events(socket.listening.lease.get(), POLLIN) == 0) {
        (void)keeper::await_descriptor(socket, socket.listening.lease.get(), EPOLLIN, yield_port);
        return;
    }
    HAWSER_LOG(debug, "preload: handing RDMA on %s to another process", socket.local.text().c_str());
    socket.listening.offered = false;
    leave_port(socket);
}

// EBUSY if another socket has the lease.
base::Status take_port(Socket& socket) {
    Listening& listening = socket.listening;
    if (!listening.leased) {
        if (const base::Status bound = reach_lease(socket, libc::bind.address()); !bound) {
            listening.lease.reset();
            return base::Errno{bound.error() == EADDRINUSE ? EBUSY : bound.error()};
        }
        HAWSER_TRY(base::from_syscall(libc::listen(listening.lease.get(), SOMAXCONN)));
        listening.leased = true;
    }
    HAWSER_TRY(listen_over_rdma(socket, socket.local, listening.backlog));
    answer_early(socket, listening.wanted && !listening.shared);
    if (!listening.wanted) {
        HAWSER_TRY(keeper::await_descriptor(socket, listening.lease.get(), EPOLLIN, yield_port));
    }
    listening.pause = {};
    HAWSER_LOG(info, "preload: listening on %s over RDMA%s", socket.local.text().c_str(),
               rdma_is_mandatory() ? "" : " and TCP");
    enter(socket, State::listening);
    return {};
}

base::Status queue_for_port(Socket& socket) {
    HAWSER_TRY(reach_lease(socket, libc::connect.address()));
    socket.listening.pause = {};
    HAWSER_LOG(debug, "preload: next in line for RDMA on %s", socket.local.text().c_str());
    return keeper::await_descriptor(socket, socket.listening.lease.get(), EPOLLIN, pursue_port);
}

void pursue_port(Socket& socket) {
    Listening& listening = socket.listening;
    if (socket.rsocket >= 0 || listening.barred || rdma_is_suspended() ||
        !(listening.wanted || listening.offered)) {
        return;
    }
    base::Status result = take_port(socket);
    if (result.error() == EBUSY) {
        listening.offered = false;
        result = listening.wanted ? queue_for_port(socket) : base::Status{};
    }
    if (result) {
        return;
    }
    close_rsocket(socket);
    // A dying owner's lease can go before its port does, so most failures are worth another try.
    listening.pause = std::clamp(listening.pause * 2, first_pause, longest_pause);
    listening.barred = result.error() == EACCES || result.error() == EPERM || result.error() == ENODEV ||
                       !keeper::await_time(socket, listening.pause, pursue_port);
    if (listening.barred || listening.pause == first_pause * 64) {
        HAWSER_LOG(error, "preload: not listening on %s over RDMA: %s", socket.local.text().c_str(),
                   result.error() == EACCES && socket.local.port() < IPPORT_RESERVED
                       ? "a port below 1024 needs CAP_NET_BIND_SERVICE in the process that accepts"
                       : failure_text(result.error()).c_str());
    }
    if (listening.barred) {
        drop_rdma(socket);
    }
}

// Empty if the socket can have an RDMA listener.
std::string obstacle_to_listen(const Socket& socket) {
    // rdma_cm takes a loopback address for a wildcard, which would open the server to other hosts.
    if (socket.local.is_loopback()) {
        return "the address is a loopback one";
    }
    if (const char* option = option_against_rdma(socket)) {
        return option;
    }
    const int transports = hawser_rsocket_transports(socket.local.get());
    if (transports == 0) {
        return failure_text(ENODEV);
    }
    return (transports & HAWSER_OVER_IWARP) != 0 && !rdma_is_mandatory() ? failure_text(EPROTONOSUPPORT) : "";
}

void enlist(Socket& socket, int backlog) {
    std::erase_if(listeners().known, [](const std::weak_ptr<Socket>& old) {
        const SocketPtr listener = old.lock();
        return !listener || listener->state != State::listening;
    });
    listeners().known.push_back(socket.weak_from_this());
    socket.listening.backlog = backlog < 0 ? SOMAXCONN : std::max(backlog, 1);
    socket.listening.offered = true;
    if (!socket.watches.empty()) {
        note_watched_listener();
    }
}

// The kernel socket only reserves the port, in a way that lets iWARP listen there.
base::Status listen_on_rdma_alone(Socket& socket, int backlog) {
    if (socket.local.port() == 0) {
        const Address any = socket.local.in_family(socket.family);
        HAWSER_TRY(base::from_syscall(libc::bind(socket.fd(), any.get(), any.length())));
        socket.local = Address::ask(libc::getsockname.address(), socket.fd());
    }
    std::string why = obstacle_to_listen(socket);
    int error = EADDRNOTAVAIL;
    if (why.empty()) {
        const int on = 1;
        libc::setsockopt(socket.fd(), SOL_SOCKET, SO_REUSEADDR, &on, socklen_t{sizeof on});
        enlist(socket, backlog);
        error = take_port(socket).error();
        if (error == 0 || (error == EBUSY && kernel_option(socket.fd(), SOL_SOCKET, SO_REUSEPORT) != 0)) {
            enter(socket, State::listening);
            return {};
        }
        drop_rdma(socket);
        error = error == EBUSY ? EADDRINUSE : error;
        why = failure_text(error);
    }
    HAWSER_LOG(error, "preload: can't listen on %s, since RDMA is mandatory: %s", socket.local.text().c_str(),
               why.c_str());
    return base::Errno{error};
}

}  // namespace

base::Status start_listening(Socket& socket, int backlog) {
    const LowNumbersHeld held{socket.fd()};
    if (rdma_is_mandatory() && !settings().fork_mode) {
        socket.local = Address::ask(libc::getsockname.address(), socket.fd());
        return listen_on_rdma_alone(socket, backlog);
    }
    HAWSER_TRY(base::from_syscall(libc::listen(socket.fd(), backlog)));
    socket.local = Address::ask(libc::getsockname.address(), socket.fd());
    const std::string why = settings().fork_mode ? "in fork mode, each connection moves to RDMA by itself"
                                                 : obstacle_to_listen(socket);
    if (!why.empty()) {
        HAWSER_LOG(info, "preload: listening on %s over TCP: %s", socket.local.text().c_str(), why.c_str());
        enter(socket, State::tcp_listening);
        return {};
    }
    enlist(socket, backlog);
    enter(socket, State::listening);
    pursue_port(socket);
    return {};
}

std::vector<SocketPtr> all_listeners() {
    std::vector<SocketPtr> open;
    for (const std::weak_ptr<Socket>& known : listeners().known) {
        if (SocketPtr listener = known.lock(); listener && listener->state == State::listening) {
            open.push_back(std::move(listener));
        }
    }
    return open;
}

void want_port(Socket& listener) {
    if (listener.listening.wanted) {
        return;
    }
    listener.listening.wanted = true;
    keeper::forget(listener);
    answer_early(listener, !listener.listening.shared);
    const LowNumbersHeld held{listener.fd()};
    pursue_port(listener);
}

void want_watched_ports() {
    if (!watched_but_unwanted.load(std::memory_order_relaxed)) {
        return;
    }
    (void)base::guarded([] {
        const Lock lock;
        watched_but_unwanted = false;
        for (const SocketPtr& listener : all_listeners()) {
            if (!listener->watches.empty()) {
                want_port(*listener);
            }
        }
        return base::Status{};
    });
}

void note_watched_listener() {
    watched_but_unwanted = true;
}

void expect_own_client(uint16_t port) {
    for (const SocketPtr& listener : all_listeners()) {
        if (listener->local.port() == port && (listener->listening.wanted || !listener->listening.shared)) {
            answer_early(*listener, true);
        }
    }
}

bool port_may_be_changing_hands(uint16_t port) {
    const std::vector<uint16_t>& ports = listeners().ports_at_fork;
    return base::Clock::now() < listeners().last_fork + handover_time &&
           std::find(ports.begin(), ports.end(), port) != ports.end();
}

void share_listener(Socket& listener, bool in_child) {
    if (!port_may_be_changing_hands(listener.local.port())) {
        if (base::Clock::now() >= listeners().last_fork + handover_time) {
            listeners().ports_at_fork.clear();
        }
        listeners().ports_at_fork.push_back(listener.local.port());
    }
    listeners().last_fork = base::Clock::now();
    Listening& listening = listener.listening;
    listening.shared = true;
    if (!in_child) {
        answer_early(listener, false);
        return;
    }
    drop_rdma(listener);
    listening.wanted = listening.offered = listening.in_tcp_accept = false;
    note_watched_listener();
}

void leave_port(Socket& listener) {
    drop_rdma(listener);
    enter(listener, State::listening);
}

void return_to_port(Socket& listener) {
    listener.listening.barred = false;
    pursue_port(listener);
}

base::Status listen_over_rdma(Socket& socket, const Address& local, int backlog) {
    HAWSER_TRY(open_rsocket(socket, local.family()));
    HAWSER_TRY(set_rsocket_option(socket.rsocket, SOL_RDMA, HAWSER_RDMA_DEFER_ACCEPT, 1));
    if (local.family() == AF_INET6) {
        HAWSER_TRY(set_rsocket_option(socket.rsocket, IPPROTO_IPV6, IPV6_V6ONLY,
                                      kernel_option(socket.fd(), IPPROTO_IPV6, IPV6_V6ONLY)));
    }
    HAWSER_TRY(base::from_syscall(::rbind(socket.rsocket, local.get(), local.length())));
    HAWSER_TRY(base::from_syscall(::rlisten(socket.rsocket, backlog)));
    return {};
}

}  // namespace hawser::preload
