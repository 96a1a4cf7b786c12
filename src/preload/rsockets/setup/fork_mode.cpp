#include "preload/rsockets/setup/fork_mode.hpp"

#include <rdma/rsocket.h>

#include "common/base/log.hpp"
#include "librdmacm/api/private.h"
#include "preload/libc.hpp"
#include "preload/rsockets/option_forwarding.hpp"
#include "preload/rsockets/records.hpp"
#include "preload/rsockets/setup/connecting.hpp"
#include "preload/rsockets/setup/listening.hpp"
#include "preload/rsockets/setup/rsocket_keeper.hpp"

namespace hawser::preload::rsockets {
namespace {

using SwitchStep = Switching::Step;

constexpr uint32_t cue = 0;
constexpr std::chrono::milliseconds port_pause{10};
constexpr std::chrono::seconds port_patience{10};
// The server keeps its RDMA port from all other clients while it waits for this one.
constexpr std::chrono::milliseconds longest_idle_client{500};

void continue_switch(SocketRecord& socket);

const char* direction(const SocketRecord& socket) {
    return socket.switching.server ? "from" : "to";
}

base::Status await_tcp(SocketRecord& socket) {
    return keeper::await_descriptor(socket, socket.switching.tcp.get(), EPOLLIN, continue_switch);
}

void complete_switch(SocketRecord& socket) {
    HAWSER_LOG(info, "preload: connection %s %s uses RDMA", direction(socket), socket.peer.text().c_str());
    dissolve_connection(socket.fd());
    socket.switching.tcp.reset();
    enter_connected(socket);
}

base::Status take_port_and_cue(SocketRecord& socket) {
    if (kernel_events(socket.fd(), POLLIN) != 0) {
        abandon_switch(socket, "the client has closed, or is not in fork mode");
        return {};
    }
    const SocketAddress local = SocketAddress::ask(libc::getsockname.address(), socket.fd());
    if (const int transports = local.is_loopback() ? 0 : transports_at(socket, local);
        transports != HAWSER_OVER_IB) {
        return base::Errno{transports == 0 ? ENODEV : EPROTONOSUPPORT};
    }
    if (const int error = listen_over_rdma(socket, local, SOMAXCONN).error(); error != 0) {
        close_rsocket(socket);
        // Without the port we may not cue the client, which would reach whoever has it.
        return means_port_is_taken(error) && !socket.attempt.give_up.expired()
                   ? keeper::await_time(socket, port_pause, continue_switch)
                   : base::Errno{error};
    }
    HAWSER_TRY(base::from_syscall(libc::send(socket.fd(), &cue, sizeof cue, MSG_DONTWAIT | MSG_NOSIGNAL)));
    socket.switching.step = SwitchStep::awaiting_client;
    continue_switch(socket);
    return {};
}

base::Status accept_client(SocketRecord& socket) {
    for (int accepted = 0;
         socket.rsocket >= 0 && (accepted = ::raccept(socket.rsocket, nullptr, nullptr)) >= 0;) {
        if (SocketAddress::ask(::rgetpeername, accepted).same_host(socket.peer)) {
            close_rsocket(socket);
            socket.rsocket = accepted;
            complete_switch(socket);
            return {};
        }
        ::rclose(accepted);
    }
    if (socket.rsocket >= 0 && errno != EAGAIN) {
        close_rsocket(socket);
    }
    if (kernel_events(socket.fd(), POLLIN) != 0) {
        abandon_switch(socket, "the client did not come over RDMA");
        return {};
    }
    if (socket.rsocket >= 0) {
        HAWSER_TRY(keeper::await_descriptor(socket, socket.rsocket, EPOLLIN, continue_switch));
    }
    return await_tcp(socket);
}

base::Status await_connection(SocketRecord& socket) {
    const base::Status outcome = dial_outcome(socket);
    if (outcome.error() == EINPROGRESS) {
        return keeper::await_descriptor(socket, socket.rsocket, EPOLLOUT, continue_switch);
    }
    if (outcome) {
        complete_switch(socket);
    }
    return outcome;
}

base::Status read_cue(SocketRecord& socket) {
    const short events = kernel_events(socket.fd(), POLLIN | POLLRDHUP);
    if (events == 0) {
        return await_tcp(socket);
    }
    uint32_t first = 0;
    // Reading would collect an error that is meant for the program.
    const ssize_t got =
        (events & POLLERR) != 0 ? 0 : libc::recv(socket.fd(), &first, sizeof first, MSG_PEEK | MSG_DONTWAIT);
    const bool partial = got < static_cast<ssize_t>(sizeof cue);
    if (got <= 0 || first != cue || (partial && events != POLLIN)) {
        abandon_switch(socket, "the server has closed, or is not in fork mode");
        return {};
    }
    if (partial) {
        return keeper::await_time(socket, port_pause, continue_switch);
    }
    libc::recv(socket.fd(), &first, sizeof first, MSG_DONTWAIT);
    socket.switching.step = SwitchStep::connecting;
    if (socket.peer.is_loopback() || socket.peer.is_wildcard()) {
        return base::Errno{ENODEV};
    }
    const SocketAddress local = SocketAddress::ask(libc::getsockname.address(), socket.fd());
    HAWSER_TRY(dial(socket, local.with_port(0), port_patience, false));
    return await_connection(socket);
}

base::Status take_step(SocketRecord& socket) {
    switch (socket.switching.step) {
        case SwitchStep::idle:
            socket.switching.tcp = HAWSER_TRY(own_duplicate(socket.fd()));
            socket.switching.step =
                socket.switching.server ? SwitchStep::taking_port : SwitchStep::awaiting_cue;
            socket.attempt.give_up = base::Deadline::after(port_patience);
            return take_step(socket);
        case SwitchStep::taking_port:
            return take_port_and_cue(socket);
        case SwitchStep::awaiting_client:
            return accept_client(socket);
        case SwitchStep::awaiting_cue:
            return read_cue(socket);
        default:
            return await_connection(socket);
    }
}

void continue_switch(SocketRecord& socket) {
    if (const base::Status stepped = take_step(socket); !stepped) {
        abandon_switch(socket, failure_text(stepped.error()));
    }
}

}  // namespace

void prepare_switch(SocketRecord& socket, const SocketAddress& peer, bool server) {
    socket.peer = peer;
    socket.switching = {SwitchStep::idle, server};
    enter(socket, State::switching);
    if (!socket.watches.empty()) {
        begin_switch(socket);
    } else if (!server) {
        (void)keeper::await_time(socket, longest_idle_client, begin_switch);
    }
}

void begin_switch(SocketRecord& socket) {
    if (socket.state == State::switching && socket.switching.step == SwitchStep::idle) {
        const LowNumbersHeld held{socket.fd()};
        keeper::forget(socket);
        continue_switch(socket);
    }
}

void share_switching(SocketRecord& socket, bool in_child) {
    if (socket.switching.step == SwitchStep::idle) {
        keeper::forget(socket);
    } else if (in_child) {
        socket.watches.clear();  // the sets are still the parent's too
        drop_rdma(socket);
        enter(socket, State::inherited);
    }
}

void abandon_switch(SocketRecord& socket, const std::string& why) {
    if ((kernel_events(socket.fd(), 0) & POLLERR) != 0) {
        make_ordinary(socket);  // TCP has an error of its own to give
        return;
    }
    HAWSER_LOG(error, "preload: connection %s %s failed in fork mode: %s", direction(socket),
               socket.peer.text().c_str(), why.c_str());
    dissolve_connection(socket.fd());
    fail_connect(socket, ECONNABORTED);
}

}  // namespace hawser::preload::rsockets
