#include "preload/rsockets/setup/connecting.hpp"

#include <fcntl.h>
#include <rdma/rsocket.h>

#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "librdmacm/api/private.h"
#include "preload/libc.hpp"
#include "preload/rsockets/option_forwarding.hpp"
#include "preload/rsockets/process_changes.hpp"
#include "preload/rsockets/records.hpp"
#include "preload/rsockets/setup/listening.hpp"
#include "preload/rsockets/setup/rsocket_keeper.hpp"

namespace hawser::preload::rsockets {
namespace {

constexpr std::chrono::milliseconds redial_pause{20};

void finish_connect(SocketRecord& socket);

void log_no_rdma(const SocketRecord& socket, const std::string& why) {
    HAWSER_LOG(error, "preload: connection to %s failed, since RDMA is mandatory: %s",
               socket.peer.text().c_str(), why.c_str());
}

// Empty if RDMA is worth a try.
std::string obstacle_to_connect(const SocketRecord& socket) {
    if (socket.peer.is_loopback() || socket.peer.is_wildcard()) {
        return "the address is a loopback one";
    }
    if (const char* option = option_against_rdma(socket)) {
        return option;
    }
    if (rdma_is_suspended()) {
        return "the process is changing its credentials or closing its descriptors";
    }
    return hawser_rsocket_transports(nullptr) == 0 ? failure_text(ENODEV) : "";
}

base::Status try_rdma(SocketRecord& socket) {
    HAWSER_TRY(dial(socket, SocketAddress::ask(libc::getsockname.address(), socket.fd()), {}, true));
    return keeper::await_descriptor(socket, socket.rsocket, EPOLLOUT, finish_connect);
}

void redial(SocketRecord& socket) {
    if (const base::Status tried = try_rdma(socket); !tried) {
        abandon_connect(socket, tried.error());
    }
}

void finish_connect(SocketRecord& socket) {
    base::Status outcome = dial_outcome(socket);
    if (outcome) {
        HAWSER_LOG(info, "preload: connection to %s uses RDMA", socket.peer.text().c_str());
        enter_connected(socket);
        return;
    }
    if (outcome.error() == EINPROGRESS) {
        outcome = keeper::await_descriptor(socket, socket.rsocket, EPOLLOUT, finish_connect);
    } else if (outcome.error() == ECONNREFUSED && port_was_just_shared(socket.peer.port())) {
        close_rsocket(socket);
        outcome = keeper::await_time(socket, redial_pause, redial);
    }
    if (!outcome) {
        abandon_connect(socket, outcome.error());
    }
}

}  // namespace

base::Status start_connect(SocketRecord& socket, const SocketAddress& peer) {
    const LowNumbersHeld held{socket.fd()};
    socket.peer = peer;
    std::string why = obstacle_to_connect(socket);
    int error = ENETUNREACH;
    if (why.empty()) {
        socket.attempt = {.unreported = true};
        const base::Status tried = try_rdma(socket);
        if (tried) {
            enter(socket, State::connecting);
            return {};
        }
        close_rsocket(socket);
        error = tried.error();
        why = failure_text(error);
    }
    log_no_rdma(socket, why);
    return base::Errno{error};
}

base::Status dial(SocketRecord& socket, const SocketAddress& source, std::chrono::milliseconds timeout,
                  bool allow_iwarp) {
    HAWSER_TRY(open_rsocket(socket, socket.peer.family()));
    HAWSER_TRY(set_rsocket_option(socket.rsocket, SOL_RDMA, HAWSER_RDMA_CONNECT_TIMEOUT,
                                  static_cast<int>(timeout.count())));
    HAWSER_TRY(set_rsocket_option(socket.rsocket, SOL_RDMA, HAWSER_RDMA_REFUSE_IWARP, allow_iwarp ? 0 : 1));
    if (source.family() == socket.peer.family() && (source.port() != 0 || !source.is_wildcard())) {
        // iWARP binds a TCP port of its own, and the kernel socket already has this one.
        const bool iwarp = (transports_at(socket, source) & HAWSER_OVER_IWARP) != 0;
        const SocketAddress bound = iwarp ? source.with_port(0) : source;
        if (::rbind(socket.rsocket, bound.get(), bound.size()) < 0) {
            return base::Errno{EADDRINUSE};
        }
    }
    if (::rconnect(socket.rsocket, socket.peer.get(), socket.peer.size()) < 0 && errno != EINPROGRESS) {
        return base::last_errno();
    }
    return {};
}

base::Status dial_outcome(const SocketRecord& socket) {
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

void abandon_connect(SocketRecord& socket, int error) {
    log_no_rdma(socket, failure_text(error));
    fail_connect(socket, error);
}

void fail_connect(SocketRecord& socket, int error) {
    drop_rdma(socket);
    socket.attempt.error = error;
    enter(socket, State::failed);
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
            return "iWARP shares TCP's ports, so fork mode can't use it";
        case ENOMEM:
            return "out of locked memory; raise `ulimit -l`";
        case EAGAIN:
            return "the process may not start a thread; raise `ulimit -u`";
        default:
            return "RDMA failed: " + base::errno_text(error);
    }
}

}  // namespace hawser::preload::rsockets
