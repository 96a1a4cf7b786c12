#include "preload/rsockets/mixed_epoll_set.hpp"

#include <rdma/rsocket.h>

#include <algorithm>

#include "common/base/c_edge.hpp"
#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "librdmacm/api/private.h"
#include "preload/libc.hpp"
#include "preload/rsockets/calls.hpp"
#include "preload/rsockets/edge.hpp"
#include "preload/rsockets/records.hpp"
#include "preload/rsockets/setup/fork_mode.hpp"
#include "preload/rsockets/setup/listening.hpp"

namespace hawser::preload::rsockets {
namespace {

base::Status control_kernel_side(const SocketRecord& socket, EpollEntry& watch, int operation) {
    const bool still_open = std::find(socket.fds.begin(), socket.fds.end(), watch.fd) != socket.fds.end();
    HAWSER_TRY(base::from_syscall(libc::epoll_ctl(watch.set->fds.front(), operation,
                                                  still_open ? watch.fd : socket.fd(), &watch.event)));
    watch.in_kernel = operation != EPOLL_CTL_DEL;
    return {};
}

base::Status control_rdma_side(const SocketRecord& socket, EpollEntry& watch, int operation) {
    if (!watch.set->repoll) {
        watch.set->repoll = HAWSER_TRY(own_duplicate(watch.set->fds.front()));
    }
    epoll_event event = watch.event;
    event.events &= ~(EPOLLEXCLUSIVE | EPOLLWAKEUP);
    HAWSER_TRY(base::from_syscall(::repoll_ctl(watch.set->repoll.get(), operation, socket.rsocket, &event)));
    watch.in_rdma = operation != EPOLL_CTL_DEL;
    return {};
}

base::Status place_watch(const SocketRecord& socket, EpollEntry& watch, bool member) {
    if (const bool wanted = member && waits_on_kernel(socket); wanted != watch.in_kernel) {
        HAWSER_TRY(control_kernel_side(socket, watch, wanted ? EPOLL_CTL_ADD : EPOLL_CTL_DEL));
    }
    if (const bool wanted = member && waits_on_rsocket(socket); wanted != watch.in_rdma) {
        HAWSER_TRY(control_rdma_side(socket, watch, wanted ? EPOLL_CTL_ADD : EPOLL_CTL_DEL));
    }
    return {};
}

base::Result<std::shared_ptr<MixedEpollSet>> set_of(int epfd, int fd) {
    if (std::shared_ptr<MixedEpollSet> known = find_epoll_set(epfd)) {
        return known;
    }
    // This changes nothing for a socket that isn't a member, and says whether epfd is a set at all.
    epoll_event nothing{};
    if (libc::epoll_ctl(epfd, EPOLL_CTL_MOD, fd, &nothing) < 0 && errno != ENOENT) {
        return base::last_errno();
    }
    return record_epoll_set(epfd);
}

base::Status add_watch(int epfd, SocketRecord& socket, int fd, const epoll_event& event) {
    EpollEntry& watch = socket.watches.emplace_back(EpollEntry{HAWSER_TRY(set_of(epfd, fd)), fd, event});
    const base::Status placed = place_watch(socket, watch, true);
    if (!placed) {
        (void)place_watch(socket, watch, false);
        socket.watches.pop_back();
    }
    return placed;
}

base::Status modify_watch(const SocketRecord& socket, EpollEntry& watch, const epoll_event& event) {
    if (((event.events | watch.event.events) & EPOLLEXCLUSIVE) != 0) {
        return base::Errno{EINVAL};
    }
    watch.event = event;
    if (watch.in_kernel) {
        HAWSER_TRY(control_kernel_side(socket, watch, EPOLL_CTL_MOD));
    }
    if (watch.in_rdma) {
        HAWSER_TRY(control_rdma_side(socket, watch, EPOLL_CTL_MOD));
    }
    return place_watch(socket, watch, true);
}

void drop_watches_of_closed_sets(SocketRecord& socket) {
    std::erase_if(socket.watches, [](const EpollEntry& watch) { return watch.set->fds.empty(); });
}

}  // namespace

base::Status control_watch(int epfd, int operation, SocketRecord& socket, int fd, const epoll_event* event) {
    drop_watches_of_closed_sets(socket);
    const std::shared_ptr<MixedEpollSet> set = find_epoll_set(epfd);
    const auto watch = std::find_if(socket.watches.begin(), socket.watches.end(),
                                    [&](const EpollEntry& each) { return each.set == set && each.fd == fd; });
    const bool member = watch != socket.watches.end();
    base::Status result;
    if (operation != EPOLL_CTL_DEL && event == nullptr) {
        result = base::Errno{EFAULT};
    } else if (operation == EPOLL_CTL_ADD) {
        result = member ? base::Errno{EEXIST} : add_watch(epfd, socket, fd, *event);
    } else if (operation == EPOLL_CTL_MOD && member) {
        result = modify_watch(socket, *watch, *event);
    } else if (operation == EPOLL_CTL_DEL && member) {
        (void)place_watch(socket, *watch, false);
        socket.watches.erase(watch);
    } else {
        epoll_event copy = operation != EPOLL_CTL_DEL ? *event : epoll_event{};
        HAWSER_TRY(base::from_syscall(libc::epoll_ctl(epfd, operation, fd, &copy)));
    }
    return result;
}

void update_watches(SocketRecord& socket) {
    drop_watches_of_closed_sets(socket);
    for (EpollEntry& watch : socket.watches) {
        watch.in_rdma = watch.in_rdma && watch.set->repoll;
        if (const base::Status placed = place_watch(socket, watch, true); !placed) {
            HAWSER_LOG(error, "preload: descriptor %d has dropped out of its epoll set: %s", watch.fd,
                       base::errno_text(placed.error()).c_str());
        }
    }
}

void detach_rsockets(MixedEpollSet& set) {
    close_repoll(set.repoll);
}

void close_repoll(base::Fd& set) {
    if (set && hawser_rsocket_kind(set.get()) != HAWSER_ORDINARY) {
        ::rclose(set.release());
    }
    set.reset();
}

int control_epoll(int epfd, int operation, int fd, const epoll_event* event, Plain plain) {
    const auto ours = [&](SocketRecord& socket) -> base::Status {
        HAWSER_TRY(control_watch(epfd, operation, socket, fd, event));
        if (operation == EPOLL_CTL_ADD && socket.state == State::listening && !socket.listening.wanted) {
            note_watched_listener(socket);
        }
        if (operation == EPOLL_CTL_ADD) {
            begin_switch(socket);
        }
        return {};
    };
    return with_socket(fd, ours, plain);
}

}  // namespace hawser::preload::rsockets
