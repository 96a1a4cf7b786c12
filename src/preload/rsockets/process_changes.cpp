#include "preload/rsockets/process_changes.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <optional>
#include <utility>

#include "common/base/c_edge.hpp"
#include "common/base/log.hpp"
#include "common/base/threads/first_use.hpp"
#include "librdmacm/api/private.h"
#include "preload/libc.hpp"
#include "preload/rsockets/calls.hpp"
#include "preload/rsockets/lock.hpp"
#include "preload/rsockets/mixed_epoll_set.hpp"
#include "preload/rsockets/records.hpp"
#include "preload/rsockets/setup/connecting.hpp"
#include "preload/rsockets/setup/fork_mode.hpp"
#include "preload/rsockets/setup/listening.hpp"
#include "preload/rsockets/setup/rsocket_keeper.hpp"
#include "preload/settings.hpp"

namespace hawser::preload::rsockets {
namespace {

int suspensions = 0;  // guarded by the lock

thread_local std::optional<Lock> fork_lock;  // held from before a fork until after it

void explain_lost_connection(int fd, const char* event) {
    HAWSER_LOG(error,
               "preload: descriptor %d is an rsocket, which can't follow %s; unset HAWSER_PRELOAD at both "
               "ends, or set "
               "RDMAV_FORK_SAFE=1 there if the server forks after accept",
               fd, event);
}

void before_fork() {
    fork_lock.emplace();
    (void)base::guarded([] {
        for (const SocketPtr& socket : all_sockets()) {
            if (socket->state == State::connected) {
                socket->holders.add_child();
            } else if (socket->state == State::listening) {
                prepare_to_share(*socket);
            }
        }
        return base::Status{};
    });
}

void share_socket(SocketRecord& socket, bool in_child) {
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
    for (const std::shared_ptr<MixedEpollSet>& set : all_epoll_sets()) {
        detach_rsockets(*set);
    }
}

void finish_fork(bool in_child) {
    const int saved = errno;
    if (in_child) {
        adopt_records();
        keeper::reset_in_child();
        EpollWait::reset_in_child();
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
    const LowNumbersHeld held{any_open_fd};
    hawser_rsocket_transports(nullptr);  // opens the devices
    adopt_records();
    (void)::at_quick_exit(before_exit);  // which reaches _exit out of our sight
    return hawser_watch_forks(before_fork, [] { finish_fork(false); }, [] { finish_fork(true); }) == 0;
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
                   "unset HAWSER_PRELOAD at both ends",
                   call);
        return;
    }
    keeper::dismiss();
    detach_all_sets();
    if (hawser_rsocket_release() != 0) {
        HAWSER_LOG(error,
                   "preload: RDMA connections are still ending at %s, and later ones may fail; connect "
                   "afterwards, or unset HAWSER_PRELOAD at both ends",
                   call);
    }
}

template <class Visit>
void for_each_socket(Visit visit) {
    if (has_started() && hawser_rsocket_inside() == 0 && owns_records()) {
        const int saved = errno;
        (void)base::guarded([&] {
            const Lock lock;
            for (const SocketPtr& socket : all_sockets()) {
                visit(*socket);
            }
            return base::Status{};
        });
        errno = saved;
    }
}

// This process is about to lose the socket.
void leave_socket(SocketRecord& socket) {
    if (!socket.holders.is_only_this_process()) {
        reset_on_close(socket, true);
    }
    socket.holders.leave();
}

// Descriptors other than stdin and stdout mostly reach the new program of a child by oversight.
void leave_socket_to_program(SocketRecord& socket) {
    const auto follows = [](int fd) { return libc::fcntl(fd, F_GETFD) == 0; };
    const auto is_meant = [&](int fd) { return fd <= STDOUT_FILENO && follows(fd); };
    if (socket.state == State::connected ? std::any_of(socket.fds.begin(), socket.fds.end(), follows)
                                         : std::any_of(socket.fds.begin(), socket.fds.end(), is_meant)) {
        if (socket.state == State::switching) {
            abandon_switch(socket, "it goes to another program");
        } else if (socket.state == State::connected || socket.state == State::inherited) {
            explain_lost_connection(socket.fd(), "an exec");
            socket.holders.lose_track();
        }
    }
    leave_socket(socket);
}

[[gnu::destructor]] void at_exit() {
    for_each_socket(leave_socket);  // librdmacm's own destructor flushes
}

}  // namespace

bool is_chosen() {
    return hawser_rsocket_inside() == 0 && expected_policy() == Policy::require;
}

bool preload_is_active(int any_open_fd) {
    static thread_local int spare = -1;
    spare = any_open_fd;
    return base::at_first_use([] { return new bool{start_preload(spare)}; }) && owns_records();
}

RdmaSuspended::RdmaSuspended(const char* call)
    : engaged_(has_started() && hawser_rsocket_inside() == 0 && owns_records()) {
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
            for (const SocketPtr& socket : all_sockets()) {
                if (socket->state == State::listening) {
                    return_to_port(*socket);
                }
            }
            return base::Status{};
        });
        errno = saved;
    }
}

bool rdma_is_suspended() {
    return suspensions != 0;
}

base::Errno refuse_inherited(SocketRecord& socket) {
    if (!std::exchange(socket.complained, true)) {
        explain_lost_connection(socket.fd(), "a fork");
        socket.holders.lose_track();
    }
    return {ENOTCONN};
}

void note_given_away(int fd, const char* how) {
    if (route_of(fd).is_rsocket()) {
        const Lock lock;
        if (const SocketPtr socket = find_socket(fd)) {
            explain_lost_connection(fd, how);
            socket->holders.lose_track();
        }
    }
}

void before_spawn() {
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) {
        note_given_away(fd, "a spawn");
    }
}

void flush_sends() {
    if (has_started()) {
        const Deferral deferral;
        hawser_rsocket_flush();
    }
}

void before_exit() {
    for_each_socket(leave_socket);
    flush_sends();
}

int exec_program(Callback<int()> call) {
    if (has_started() && !owns_records()) {
        before_spawn();
    }
    for_each_socket(leave_socket_to_program);
    flush_sends();
    const int result = call();
    for_each_socket([](SocketRecord& socket) {
        socket.holders.come_back();
        reset_on_close(socket, false);
    });
    return result;
}

}  // namespace hawser::preload::rsockets
