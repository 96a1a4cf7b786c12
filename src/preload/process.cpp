#include "preload/process.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <optional>
#include <utility>

#include "base/c_edge.hpp"
#include "base/first_use.hpp"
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
#include "preload/waiting.hpp"
#include "rdmacm/private.h"

namespace hawser::preload {
namespace {

constexpr const char* fork_remedy =
    "set RDMAV_FORK_SAFE=1 at both ends if the server forks after accept, or HAWSER_PRELOAD=off here";
constexpr const char* only_remedy = "set HAWSER_PRELOAD=off here if another process is to use it";

int suspensions = 0;  // guarded by the lock

thread_local std::optional<Lock> fork_lock;  // held from before a fork until after it

// The program is about to fail in a way that only we can explain, so this is shown unasked. A
// stderr that is itself a connection would raise SIGPIPE.
void explain_lost_connection(int fd, const char* event, const char* remedy) {
    if (!settings().silent && route_of(STDERR_FILENO).is_kernel()) {
        base::log_line(base::LogLevel::error,
                       "preload: descriptor %d is an RDMA connection, which can't follow %s; %s", fd, event,
                       remedy);
    }
}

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

void detach_all_sets() {
    for (const std::shared_ptr<EpollSet>& set : all_epoll_sets()) {
        detach_rsockets(*set);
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
        if (in_child) {
            detach_all_sets();  // a daemon may close our duplicates, and reuse their numbers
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
    (void)::at_quick_exit(flush_sends);  // which reaches _exit out of our sight
    // After librdmacm's handlers, so that our lock is taken before its locks here as everywhere.
    return ::pthread_atfork([] { fork_lock.emplace(); }, [] { finish_fork(false); },
                            [] { finish_fork(true); }) == 0;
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
    detach_all_sets();
    if (hawser_rsocket_release() != 0) {
        HAWSER_LOG(error,
                   "preload: RDMA connections are still ending at %s, and later ones may fail; connect "
                   "afterwards, or set HAWSER_PRELOAD=off here",
                   call);
    }
}

// In fork mode, a connection that has not moved yet can stay on TCP, which does follow an exec.
void keep_on_tcp(int fd) {
    if (!route_of(fd).is_indirect() || !owns_records() || libc::fcntl(fd, F_GETFD) != 0) {
        return;
    }
    (void)base::guarded([&]() -> base::Status {
        {
            const Lock lock;
            const SocketPtr socket = find_socket(fd);
            if (!socket || !decline_switch(*socket)) {
                return {};
            }
        }
        HAWSER_TRY(settle(fd, true, SO_RCVTIMEO));
        return {};
    });
}

}  // namespace

bool preload_is_active(int any_open_fd) {
    static thread_local int spare = -1;
    spare = any_open_fd;
    return base::at_first_use([] { return new bool{start_preload(spare)}; }) && owns_records();
}

RdmaSuspended::RdmaSuspended(const char* call) : engaged_(hawser_rsocket_inside() == 0 && owns_records()) {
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
        explain_lost_connection(socket.fd(), "a fork", settings().fork_mode ? only_remedy : fork_remedy);
    }
    return {ENOTCONN};
}

void note_passed_descriptors(const msghdr& message) {
    static std::atomic<bool> explained{false};
    for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
         part = CMSG_NXTHDR(const_cast<msghdr*>(&message), part)) {
        const bool rights = part->cmsg_level == SOL_SOCKET && part->cmsg_type == SCM_RIGHTS;
        for (size_t at = 0; rights && CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
            int fd = -1;
            std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
            if (route_of(fd).is_rsocket() && !explained.exchange(true)) {
                explain_lost_connection(fd, "SCM_RIGHTS", only_remedy);
            }
        }
    }
}

void flush_sends() {
    if (preload_has_started()) {
        hawser_rsocket_flush();
    }
}

void prepare_for_exec() {
    flush_sends();
    for (int fd = 0; fd < route_limit(); ++fd) {
        // Other descriptors mostly reach the new program by oversight.
        const bool meant = fd <= STDOUT_FILENO;
        if (meant) {
            keep_on_tcp(fd);
        }
        // An RDMA connection's kernel socket is neither connected nor listening.
        if (!route_of(fd).is_kernel() && (meant || base::log_enabled(base::LogLevel::error)) &&
            libc::fcntl(fd, F_GETFD) == 0 && (kernel_events(fd, 0) & POLLHUP) != 0) {
            explain_lost_connection(fd, "an exec", only_remedy);
        }
    }
}

}  // namespace hawser::preload
