#include "preload/fork_mode.hpp"

#include <rdma/rsocket.h>
#include <sys/ioctl.h>

#include "base/log.hpp"
#include "preload/connector.hpp"
#include "preload/keeper.hpp"
#include "preload/libc.hpp"
#include "preload/listener.hpp"
#include "preload/options.hpp"
#include "preload/records.hpp"
#include "preload/settings.hpp"
#include "rdmacm/private.h"

namespace hawser::preload {
namespace {

using SwitchStep = Switching::Step;

constexpr uint32_t cue = 0;
constexpr std::chrono::milliseconds port_pause{10};
constexpr std::chrono::seconds port_patience{10};
// The server keeps its RDMA port from all other clients while it waits for this one.
constexpr std::chrono::milliseconds longest_idle_client{500};

constexpr const char* handed_on = "it goes to another program";

void continue_switch(Socket& socket);

const char* direction(const Socket& socket) {
    return socket.switching.server ? "from" : "to";
}

base::Status await_tcp(Socket& socket) {
    return keeper::await_descriptor(socket, socket.switching.tcp.get(), EPOLLIN | EPOLLPRI, continue_switch);
}

bool send_refusal(const Socket& socket) {
    return libc::send(socket.fd(), "", size_t{1}, MSG_OOB | MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

// Whether the next byte was the peer's urgent one. The program never sees it.
bool take_refusal(const Socket& socket) {
    int at_mark = 0;
    if ((kernel_events(socket.fd(), POLLPRI) & POLLPRI) == 0 ||
        libc::ioctl(socket.fd(), SIOCATMARK, &at_mark) < 0 || at_mark == 0) {
        return false;
    }
    char byte = 0;
    const int apart = kernel_option(socket.fd(), SOL_SOCKET, SO_OOBINLINE) == 0 ? MSG_OOB : 0;
    return libc::recv(socket.fd(), &byte, size_t{1}, apart | MSG_DONTWAIT) == 1;
}

// Leaves the kernel socket unconnected, so that a process which inherits it gets errors from it.
void dissolve_tcp(const Socket& socket) {
    const sockaddr nowhere{AF_UNSPEC, {}};
    libc::connect(socket.fd(), &nowhere, socklen_t{sizeof nowhere});
}

void complete_switch(Socket& socket) {
    HAWSER_LOG(info, "preload: connection %s %s uses RDMA", direction(socket), socket.peer.text().c_str());
    dissolve_tcp(socket);
    socket.switching.tcp.reset();
    enter_connected(socket);
}

base::Status take_port_and_cue(Socket& socket) {
    if (kernel_events(socket.fd(), POLLIN) != 0) {
        abandon_switch(socket, "the client has closed, or is not in fork mode");
        return {};
    }
    const Address local = Address::ask(libc::getsockname.address(), socket.fd());
    if (!local.is_loopback() && hawser_rsocket_transports(local.get()) == HAWSER_OVER_IB) {
        const int error = listen_over_rdma(socket, local, SOMAXCONN).error();
        if (error != 0) {
            close_rsocket(socket);
        }
        if (error == EADDRINUSE || error == EADDRNOTAVAIL) {
            // Without the port we may not cue the client, which would reach whoever has it.
            return socket.attempt.give_up.expired() ? base::Errno{error}
                                                    : keeper::await_time(socket, port_pause, continue_switch);
        }
    }
    // The client waits for its cue even if we can't listen; it is then refused, and declines.
    HAWSER_TRY(base::from_syscall(libc::send(socket.fd(), &cue, sizeof cue, MSG_DONTWAIT | MSG_NOSIGNAL)));
    socket.switching.step = SwitchStep::awaiting_client;
    continue_switch(socket);
    return {};
}

base::Status accept_client(Socket& socket) {
    for (int accepted = 0;
         socket.rsocket >= 0 && (accepted = ::raccept(socket.rsocket, nullptr, nullptr)) >= 0;) {
        if (Address::ask(::rgetpeername, accepted).same_host(socket.peer)) {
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
    if (kernel_events(socket.fd(), POLLIN | POLLPRI) != 0) {
        take_refusal(socket);
        abandon_switch(socket, "the client did not come over RDMA");
        return {};
    }
    if (socket.rsocket >= 0) {
        HAWSER_TRY(keeper::await_descriptor(socket, socket.rsocket, EPOLLIN, continue_switch));
    }
    return await_tcp(socket);
}

base::Status await_connection(Socket& socket) {
    const base::Status outcome = dial_outcome(socket);
    if (outcome.error() == EINPROGRESS) {
        return keeper::await_descriptor(socket, socket.rsocket, EPOLLOUT, continue_switch);
    }
    if (outcome) {
        complete_switch(socket);
    }
    return outcome;
}

base::Status read_cue(Socket& socket) {
    const short events = kernel_events(socket.fd(), POLLIN | POLLPRI | POLLRDHUP);
    if (events == 0) {
        return await_tcp(socket);
    }
    if (take_refusal(socket)) {
        abandon_switch(socket, "the server has handed the connection to another program");
        return {};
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
    if (socket.switching.declines && send_refusal(socket)) {
        abandon_switch(socket, handed_on);
        return {};
    }
    if (socket.peer.is_loopback() || socket.peer.is_wildcard()) {
        return base::Errno{ENODEV};
    }
    const Address local = Address::ask(libc::getsockname.address(), socket.fd());
    HAWSER_TRY(dial(socket, local.with_port(0), settings().patience, false));
    return await_connection(socket);
}

base::Status take_step(Socket& socket) {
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

// Both ends stay on TCP only if they agree on whether a cue was sent and answered.
bool can_stay_on_tcp(const Socket& socket) {
    return socket.switching.step == SwitchStep::connecting && send_refusal(socket);
}

void break_connection(Socket& socket, const std::string& why) {
    HAWSER_LOG(error, "preload: connection %s %s failed in fork mode: %s", direction(socket),
               socket.peer.text().c_str(), why.c_str());
    dissolve_tcp(socket);
    fail_connect(socket, ECONNABORTED);
}

void continue_switch(Socket& socket) {
    const base::Status stepped = take_step(socket);
    if (stepped) {
        return;
    }
    if (can_stay_on_tcp(socket)) {
        abandon_switch(socket, failure_text(stepped.error()));
    } else {
        break_connection(socket, failure_text(stepped.error()));
    }
}

}  // namespace

void prepare_switch(Socket& socket, const Address& peer, bool server) {
    socket.peer = peer;
    socket.switching = {SwitchStep::idle, server};
    enter(socket, State::switching);
    if (!socket.watches.empty()) {
        begin_switch(socket);
    } else if (!server) {
        (void)keeper::await_time(socket, longest_idle_client, begin_switch);
    }
}

void begin_switch(Socket& socket) {
    if (socket.state == State::switching && socket.switching.step == SwitchStep::idle) {
        const LowNumbersHeld held{socket.fd()};
        keeper::forget(socket);
        continue_switch(socket);
    }
}

bool decline_switch(Socket& socket) {
    if (socket.state != State::switching || socket.switching.step != SwitchStep::idle) {
        return false;
    }
    socket.switching.declines = true;
    if (socket.switching.server) {
        if (kernel_events(socket.fd(), POLLIN) == 0) {  // else the client is a plain one
            send_refusal(socket);
        }
        abandon_switch(socket, handed_on);
    }
    return true;
}

void share_switching(Socket& socket, bool in_child) {
    if (socket.switching.step == SwitchStep::idle) {
        keeper::forget(socket);
    } else if (in_child) {
        socket.watches.clear();  // the sets are still the parent's too
        drop_rdma(socket);
        enter(socket, State::inherited);
    }
}

void abandon_switch(Socket& socket, const std::string& why) {
    // A TCP connect that failed keeps its own error.
    if (rdma_is_mandatory() && (kernel_events(socket.fd(), 0) & POLLERR) == 0) {
        break_connection(socket, "RDMA is mandatory, and " + why);
        return;
    }
    HAWSER_LOG(info, "preload: connection %s %s uses TCP: %s", direction(socket), socket.peer.text().c_str(),
               why.c_str());
    make_ordinary(socket);
}

}  // namespace hawser::preload
