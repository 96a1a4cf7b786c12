#include "preload/epoll_set.hpp"

#include <rdma/rsocket.h>

#include <algorithm>

#include "base/c_edge.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "preload/libc.hpp"
#include "preload/listener.hpp"
#include "preload/lock.hpp"
#include "preload/records.hpp"
#include "rdmacm/private.h"

namespace hawser::preload {
namespace {

// The event data of the listeners that are in a set twice, for reading without the lock.
std::array<std::atomic<uint64_t>, 256> doubled_data;
std::atomic<size_t> doubled_count{0};
std::atomic<bool> doubled_one_shot{false};

void publish_doubled_listeners() {
    size_t count = 0;
    bool one_shot = false;
    for (const SocketPtr& listener : all_listeners()) {
        for (const Watch& watch : listener->watches) {
            if (count < doubled_data.size()) {
                doubled_data[count++] = watch.event.data.u64;
                one_shot = one_shot || (watch.event.events & EPOLLONESHOT) != 0;
            }
        }
    }
    doubled_count = count;
    doubled_one_shot = one_shot;
}

bool is_doubled(uint64_t data) {
    return std::find(doubled_data.begin(), doubled_data.begin() + doubled_count, data) !=
           doubled_data.begin() + doubled_count;
}

base::Status control_kernel_side(const Socket& socket, Watch& watch, int operation) {
    const bool still_open = std::find(socket.fds.begin(), socket.fds.end(), watch.fd) != socket.fds.end();
    HAWSER_TRY(base::from_syscall(libc::epoll_ctl(watch.set->fds.front(), operation,
                                                  still_open ? watch.fd : socket.fd(), &watch.event)));
    watch.in_kernel = operation != EPOLL_CTL_DEL;
    return {};
}

base::Status control_rdma_side(const Socket& socket, Watch& watch, int operation) {
    if (!watch.set->repoll) {
        watch.set->repoll = HAWSER_TRY(own_duplicate(watch.set->fds.front()));
    }
    epoll_event event = watch.event;
    event.events &= ~(EPOLLEXCLUSIVE | EPOLLWAKEUP);
    HAWSER_TRY(base::from_syscall(::repoll_ctl(watch.set->repoll.get(), operation, socket.rsocket, &event)));
    watch.in_rdma = operation != EPOLL_CTL_DEL;
    return {};
}

base::Status place_watch(const Socket& socket, Watch& watch, bool member) {
    if (const bool wanted = member && waits_on_kernel(socket); wanted != watch.in_kernel) {
        HAWSER_TRY(control_kernel_side(socket, watch, wanted ? EPOLL_CTL_ADD : EPOLL_CTL_DEL));
    }
    if (const bool wanted = member && waits_on_rsocket(socket); wanted != watch.in_rdma) {
        HAWSER_TRY(control_rdma_side(socket, watch, wanted ? EPOLL_CTL_ADD : EPOLL_CTL_DEL));
    }
    return {};
}

base::Result<std::shared_ptr<EpollSet>> set_of(int epfd, int fd) {
    if (std::shared_ptr<EpollSet> known = find_epoll_set(epfd)) {
        return known;
    }
    // This changes nothing for a socket that isn't a member, and says whether epfd is a set at all.
    epoll_event nothing{};
    if (libc::epoll_ctl(epfd, EPOLL_CTL_MOD, fd, &nothing) < 0 && errno != ENOENT) {
        return base::last_errno();
    }
    return record_epoll_set(epfd);
}

base::Status add_watch(int epfd, Socket& socket, int fd, const epoll_event& event) {
    Watch& watch = socket.watches.emplace_back(Watch{HAWSER_TRY(set_of(epfd, fd)), fd, event});
    const base::Status placed = place_watch(socket, watch, true);
    if (!placed) {
        (void)place_watch(socket, watch, false);
        socket.watches.pop_back();
    }
    return placed;
}

base::Status modify_watch(const Socket& socket, Watch& watch, const epoll_event& event) {
    if (((event.events | watch.event.events) & EPOLLEXCLUSIVE) != 0) {
        return base::Errno{EINVAL};
    }
    watch.event = event;
    watch.spent = false;
    if (watch.in_kernel) {
        HAWSER_TRY(control_kernel_side(socket, watch, EPOLL_CTL_MOD));
    }
    if (watch.in_rdma) {
        HAWSER_TRY(control_rdma_side(socket, watch, EPOLL_CTL_MOD));
    }
    return place_watch(socket, watch, true);
}

// One side has fired and disarmed itself; the other must follow.
base::Status spend_one_shot(uint64_t data) {
    const Lock lock;
    for (const SocketPtr& listener : all_listeners()) {
        for (Watch& watch : listener->watches) {
            if (watch.event.data.u64 == data && (watch.event.events & EPOLLONESHOT) != 0) {
                watch.spent = true;
            }
        }
        update_watches(*listener);
    }
    return {};
}

void drop_watches_of_closed_sets(Socket& socket) {
    std::erase_if(socket.watches, [](const Watch& watch) { return watch.set->fds.empty(); });
}

}  // namespace

base::Status control_watch(int epfd, int operation, Socket& socket, int fd, const epoll_event* event) {
    drop_watches_of_closed_sets(socket);
    const std::shared_ptr<EpollSet> set = find_epoll_set(epfd);
    const auto watch = std::find_if(socket.watches.begin(), socket.watches.end(),
                                    [&](const Watch& each) { return each.set == set && each.fd == fd; });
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
    if (socket.state == State::listening) {
        publish_doubled_listeners();
    }
    return result;
}

void update_watches(Socket& socket) {
    drop_watches_of_closed_sets(socket);
    for (Watch& watch : socket.watches) {
        watch.in_rdma = watch.in_rdma && watch.set->repoll;
        if (const base::Status placed = place_watch(socket, watch, !watch.spent); !placed) {
            HAWSER_LOG(error, "preload: descriptor %d has dropped out of its epoll set: %s", watch.fd,
                       base::errno_text(placed.error()).c_str());
        }
    }
    if (socket.listening.backlog != 0) {
        publish_doubled_listeners();
    }
}

void detach_rsockets(EpollSet& set) {
    close_repoll(set.repoll);
}

void close_repoll(base::Fd& set) {
    if (set && hawser_rsocket_kind(set.get()) != HAWSER_ORDINARY) {
        ::rclose(set.release());
    }
    set.reset();
}

int merge_listener_events(epoll_event* events, int count) {
    if (doubled_count == 0 || (count < 2 && !doubled_one_shot)) {
        return count;
    }
    for (int index = 0; index < count; ++index) {
        const uint64_t data = events[index].data.u64;
        if (!is_doubled(data)) {
            continue;
        }
        epoll_event* twin = std::find_if(events + index + 1, events + count,
                                         [&](const epoll_event& other) { return other.data.u64 == data; });
        if (twin != events + count) {
            events[index].events |= twin->events;
            *twin = events[--count];
        }
        if (doubled_one_shot) {
            (void)base::guarded([&] { return spend_one_shot(data); });
        }
    }
    return count;
}

}  // namespace hawser::preload
