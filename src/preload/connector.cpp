#include "preload/connector.hpp"

#include <fcntl.h>
#include <rdma/rsocket.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "preload/failed_peers.hpp"
#include "preload/keeper.hpp"
#include "preload/libc.hpp"
#include "preload/listener.hpp"
#include "preload/options.hpp"
#include "preload/process.hpp"
#include "preload/records.hpp"
#include "preload/settings.hpp"
#include "rdmacm/private.h"

namespace hawser::preload {
namespace {

constexpr std::chrono::milliseconds redial_pause{20};

FailedPeers failed_peers;

void finish_connect(Socket& socket);

void log_no_rdma(const Socket& socket, const std::string& why) {
    if (rdma_is_mandatory()) {
        HAWSER_LOG(error, "preload: connection to %s failed, since RDMA is mandatory: %s",
                   socket.peer.text().c_str(), why.c_str());
    } else {
        HAWSER_LOG(info, "preload: connection to %s uses TCP: %s", socket.peer.text().c_str(), why.c_str());
    }
}

// Empty if RDMA is worth a try.
std::string obstacle_to_connect(const Socket& socket) {
    if (socket.peer.is_loopback() || socket.peer.is_wildcard()) {
        return "the address is a loopback one";
    }
    if (const char* option = option_against_rdma(socket)) {
        return option;
    }
    if (rdma_is_suspended()) {
        return "the process is changing its credentials or closing its descriptors";
    }
    const int transports = hawser_rsocket_transports(nullptr);
    if (transports == 0) {
        return failure_text(ENODEV);
    }
    if (rdma_is_mandatory()) {
        return "";
    }
    if (transports == HAWSER_OVER_IWARP) {
        return failure_text(EPROTONOSUPPORT);
    }
    const int earlier = failed_peers.recall(socket.peer, base::Clock::now());
    return earlier != 0 ? "a moment ago, " + failure_text(earlier) : "";
}

base::Status try_rdma(Socket& socket) {
    const std::chrono::milliseconds timeout{
        rdma_is_mandatory() ? 0 : std::max(socket.attempt.give_up.poll_timeout(), 1)};
    HAWSER_TRY(
        dial(socket, Address::ask(libc::getsockname.address(), socket.fd()), timeout, rdma_is_mandatory()));
    return keeper::await_descriptor(socket, socket.rsocket, EPOLLOUT, finish_connect);
}

void redial(Socket& socket) {
    if (const base::Status tried = try_rdma(socket); !tried) {
        abandon_connect(socket, tried.error());
    }
}

void finish_connect(Socket& socket) {
    base::Status outcome = dial_outcome(socket);
    if (outcome) {
        HAWSER_LOG(info, "preload: connection to %s uses RDMA", socket.peer.text().c_str());
        enter_connected(socket);
        return;
    }
    if (outcome.error() == EINPROGRESS) {
        outcome = keeper::await_descriptor(socket, socket.rsocket, EPOLLOUT, finish_connect);
    } else if (outcome.error() == ECONNREFUSED && port_may_be_changing_hands(socket.peer.port()) &&
               socket.attempt.give_up.remaining() > 4 * redial_pause) {
        close_rsocket(socket);
        outcome = keeper::await_time(socket, redial_pause, redial);
    }
    if (!outcome) {
        abandon_connect(socket, outcome.error());
    }
}

base::Status start_kernel_connect(const Socket& socket) {
    const Address peer = socket.peer.in_family(socket.family);
    const int flags = libc::fcntl(socket.fd(), F_GETFL);
    libc::fcntl(socket.fd(), F_SETFL, flags | O_NONBLOCK);
    const base::Result<int> started =
        base::from_syscall(libc::connect(socket.fd(), peer.get(), peer.length()));
    libc::fcntl(socket.fd(), F_SETFL, flags);
    return started || started.error() == EINPROGRESS ? base::Status{} : base::Errno{started.error()};
}

}  // namespace

base::Status start_connect(Socket& socket, const Address& peer) {
    const LowNumbersHeld held{socket.fd()};
    socket.peer = peer;
    std::string why = obstacle_to_connect(socket);
    int error = ENETUNREACH;
    if (why.empty()) {
        expect_own_client(peer.port());
        socket.attempt = {base::Deadline::after(settings().patience), 0, true};
        const base::Status tried = try_rdma(socket);
        if (tried) {
            enter(socket, State::connecting);
            return {};
        }
        close_rsocket(socket);
        error = tried.error();
        failed_peers.remember(peer, error, base::Clock::now());
        why = failure_text(error);
    }
    log_no_rdma(socket, why);
    if (rdma_is_mandatory()) {
        return base::Errno{error};
    }
    make_ordinary(socket);
    return {};
}

base::Status dial(Socket& socket, const Address& source, std::chrono::milliseconds timeout,
                  bool allow_iwarp) {
    HAWSER_TRY(open_rsocket(socket, socket.peer.family()));
    HAWSER_TRY(set_rsocket_option(socket.rsocket, SOL_RDMA, HAWSER_RDMA_CONNECT_TIMEOUT,
                                  static_cast<int>(timeout.count())));
    HAWSER_TRY(set_rsocket_option(socket.rsocket, SOL_RDMA, HAWSER_RDMA_REFUSE_IWARP, allow_iwarp ? 0 : 1));
    if (source.family() == socket.peer.family() && (source.port() != 0 || !source.is_wildcard())) {
        // iWARP binds a TCP port of its own, and the kernel socket already has this one.
        const bool iwarp = (hawser_rsocket_transports(source.get()) & HAWSER_OVER_IWARP) != 0;
        const Address bound = iwarp ? source.with_port(0) : source;
        if (::rbind(socket.rsocket, bound.get(), bound.length()) < 0) {
            return base::Errno{EADDRINUSE};
        }
    }
    if (::rconnect(socket.rsocket, socket.peer.get(), socket.peer.length()) < 0 && errno != EINPROGRESS) {
        return base::last_errno();
    }
    return {};
}

base::Status dial_outcome(const Socket& socket) {
    const short events = rsocket_events(socket.rsocket, POLLOUT);
    if ((events & (POLLERR | POLLHUP)) == 0) {
        return events != 0 ? base::Status{} : base::Errno{EINPROGRESS};
    }
    // A server may accept, send and die before we look. That connection did come about, and its error
    // must stay behind the data; a peek takes it only if there is none.
    char byte = 0;
    HAWSER_TRY(base::from_syscall(::rrecv(socket.rsocket, &byte, 1, MSG_PEEK | MSG_DONTWAIT)));
    return {};
}

void abandon_connect(Socket& socket, int error) {
    close_rsocket(socket);
    failed_peers.remember(socket.peer, error, base::Clock::now());
    log_no_rdma(socket, failure_text(error));
    const base::Status started = rdma_is_mandatory() ? base::Errno{error} : start_kernel_connect(socket);
    if (started) {
        make_ordinary(socket);
    } else {
        fail_connect(socket, started.error());
    }
}

void fail_connect(Socket& socket, int error) {
    drop_rdma(socket);
    socket.attempt.error = error;
    enter(socket, State::failed);
}

void note_tcp_refusal() {
    failed_peers.forget_refusals();
}

std::string failure_text(int error) {
    switch (error) {
        case ECONNREFUSED:
            return "the peer refused RDMA";
        case ETIMEDOUT:
            return "the peer did not answer over RDMA in time";
        case ENODEV:
            return "no RDMA device serves the address";
        case EPROTONOSUPPORT:
            return "iWARP shares TCP's ports; set HAWSER_PRELOAD=require at both ends to use it";
        case ENOMEM:
            return "out of locked memory; raise `ulimit -l`";
        case EAGAIN:
            return "the process may not start a thread; raise `ulimit -u`";
        default:
            return "RDMA failed: " + base::errno_text(error);
    }
}

}  // namespace hawser::preload
