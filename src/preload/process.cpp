#include "preload/process.hpp"

#include <fcntl.h>
#include <pthread.h>

#include <optional>
#include <utility>

#include "base/c_edge.hpp"
#include "base/log.hpp"
#include "preload/connector.hpp"
#include "preload/epoll_set.hpp"
#include "preload/fork_mode.hpp"
#include "preload/keeper.hpp"
#include "preload/libc.hpp"
#include "preload/listener.hpp"
#include "preload/lock.hpp"
#include "preload/records.hpp"
#include "preload/settings.hpp"
#include "rdmacm/private.h"

namespace hawser::preload {
namespace {

constexpr const char* fork_remedy =
    "set RDMAV_FORK_SAFE=1 at both ends if the server forks after accept, or HAWSER_PRELOAD=off here";

int suspensions = 0;  // guarded by the lock

thread_local std::optional<Lock> fork_lock;  // held from before a fork until after it

void share_socket(Socket& socket, bool in_child) {
    if (in_child) {
        socket.change.reset();  // signalling it would wake the parent's threads for ever
    }
    if (socket.state == State::listening) {
        share_listener(socket, in_child);
    } else if (socket.state == State::switching) {
        share_switching(socket, in_child);
    } else if (in_child && (socket.state == State::connecting || route_for(socket).is_rsocket())) {
        socket.watches.clear();  // the sets are still the parent's too
        drop_rdma(socket);
        enter(socket, State::inherited);
    }
}

void finish_fork(bool in_child) {
    const int saved = errno;
    if (in_child) {
        adopt_records();
        keeper::reset_in_child();
    }
    (void)base::guarded([&] {
        for (const SocketPtr& socket : all_sockets()) {
            share_socket(*socket, in_child);
        }
        return base::Status{};
    });
    fork_lock.reset();
    errno = saved;
}

bool start_preload(int any_open_fd) {
    if (settings().policy == Policy::off) {
        return false;
    }
    const LowNumbersHeld held{host_has_rdma_cm() ? any_open_fd : -1};
    if ((!host_has_rdma_cm() || hawser_rsocket_transports(nullptr) == 0) && !rdma_is_mandatory()) {
        HAWSER_LOG(info, "preload: every connection uses TCP: this host has no usable RDMA device");
        return false;
    }
    adopt_records();
    // After librdmacm's handlers, so that our lock is taken before its locks here as everywhere.
    return ::pthread_atfork([] { fork_lock.emplace(); }, [] { finish_fork(false); }, [] { finish_fork(true); }) == 0;
}

void suspend_rdma(const char* call) {
    bool connections = false;
    for (const SocketPtr& socket : all_sockets()) {
        if (socket->state == State::listening) {
            leave_port(*socket);
        } else if (socket->state == State::connecting) {
            abandon_connect(*socket, EPERM);
        } else if (socket->state == State::switching && socket->switching.step != Switching::Step::idle) {
            connections = true;
        }
        connections = connections || socket->rsocket >= 0;
    }
    if (connections) {
        HAWSER_LOG(error,
                   "preload: RDMA connections are open at %s and may not survive it; connect afterwards, or "
                   "set HAWSER_PRELOAD=off here",
                   call);
        return;
    }
    keeper::dismiss();
    for (const std::shared_ptr<EpollSet>& set : all_epoll_sets()) {
        detach_rsockets(*set);
    }
    hawser_rsocket_release();
}

}  // namespace

bool preload_is_active(int any_open_fd) {
    static const bool active = start_preload(any_open_fd);
    return active && owns_records();
}

RdmaSuspended::RdmaSuspended(const char* call)
    : engaged_(preload_has_started() && hawser_rsocket_inside() == 0 && owns_records()) {
    if (engaged_) {
        const int saved = errno;
        (void)base::guarded([&] {
            {
                const Lock lock;
                ++suspensions;
                suspend_rdma(call);
            }
            keeper::await_dismissed();
            return base::Status{};
        });
        errno = saved;
    }
}

RdmaSuspended::~RdmaSuspended() {
    if (engaged_) {
        const int saved = errno;
        (void)base::guarded([] {
            const Lock lock;
            --suspensions;
            for (const SocketPtr& listener : all_listeners()) {
                return_to_port(*listener);
            }
            return base::Status{};
        });
        errno = saved;
    }
}

bool rdma_is_suspended() {
    return suspensions != 0;
}

base::Errno refuse_inherited(Socket& socket) {
    if (!std::exchange(socket.complained, true)) {
        HAWSER_LOG(error, "preload: descriptor %d is an RDMA connection, which can't follow a fork; %s",
                   socket.fd(), fork_remedy);
    }
    return {ENOTCONN};
}

void flush_sends() {
    if (preload_has_started()) {
        hawser_rsocket_flush();
    }
}

void prepare_for_exec() {
    flush_sends();
    for (int fd = 0; fd < route_limit(); ++fd) {
        const Route route = route_of(fd);
        // An RDMA connection's kernel socket is neither connected nor listening.
        if (!route.is_kernel() && base::log_enabled(base::LogLevel::error) && libc::fcntl(fd, F_GETFD) == 0 &&
            (kernel_events(fd, 0) & POLLHUP) != 0) {
            HAWSER_LOG(error, "preload: descriptor %d is an RDMA connection, which can't follow an exec; %s", fd,
                       "set HAWSER_PRELOAD=off here if the new program uses it");
        }
    }
}

}  // namespace hawser::preload
