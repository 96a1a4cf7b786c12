// The poll, select and epoll families.
#include <algorithm>
#include <climits>

#include "base/select_limit.hpp"
#include "preload/calls/edge.hpp"
#include "preload/epoll_set.hpp"
#include "preload/fork_mode.hpp"
#include "preload/listener.hpp"
#include "preload/process.hpp"
#include "preload/settings.hpp"
#include "preload/waiting.hpp"
#include "rdmacm/private.h"

extern "C" [[noreturn]] void __chk_fail();

namespace hawser::preload {
namespace {

bool involves_rdma(const pollfd* fds, nfds_t count) {
    return preload_has_started() && fds != nullptr && count <= INT_MAX &&
           std::any_of(fds, fds + count, [](const pollfd& entry) { return !route_of(entry.fd).is_kernel(); });
}

// select's three sets. Programs may allocate them larger than FD_SETSIZE, which FD_SET forbids.
class Selection {
public:
    Selection(int count, fd_set* read, fd_set* write, fd_set* except)
        : count_(count),
          kinds_{{read, POLLIN | POLLRDNORM | POLLRDBAND, POLLHUP | POLLERR},
                 {write, POLLOUT | POLLWRNORM | POLLWRBAND, POLLERR},
                 {except, POLLPRI, 0}} {}

    [[nodiscard]] bool involves_rdma() const {
        for (int fd = 0; fd < std::min(count_, route_limit()); ++fd) {
            if (!route_of(fd).is_kernel() && events_of(fd) != 0) {
                return true;
            }
        }
        return false;
    }

    base::Result<int> wait(base::Deadline deadline, const sigset_t* mask) {
        const int count = base::select_limit(count_);
        std::vector<pollfd> entries;
        for (int fd = 0; fd < count; ++fd) {
            if (const short events = events_of(fd); events != 0) {
                entries.push_back({fd, events, 0});
            }
        }
        int ready = 0;
        while (ready == 0 &&
               HAWSER_TRY(poll_descriptors(entries.data(), entries.size(), deadline, mask)) != 0) {
            ready = HAWSER_TRY(count_ready(entries));
            // poll reports a hang-up to all, and select only to readers; the others sleep on.
            std::erase_if(entries, [&](const pollfd& entry) { return ready == 0 && entry.revents != 0; });
        }
        store(entries, count);
        return ready;
    }

private:
    struct Kind {
        fd_set* set;
        short asked;
        short unasked;

        [[nodiscard]] unsigned long& word(int fd) const {
            return reinterpret_cast<unsigned long*>(set)[fd / NFDBITS];
        }
        [[nodiscard]] bool fired(const pollfd& entry) const {
            return (entry.events & asked) != 0 && (entry.revents & (asked | unasked)) != 0;
        }
    };

    static unsigned long bit(int fd) { return 1UL << (fd % NFDBITS); }

    [[nodiscard]] short events_of(int fd) const {
        int events = 0;
        for (const Kind& kind : kinds_) {
            events |= kind.set != nullptr && (kind.word(fd) & bit(fd)) != 0 ? kind.asked : 0;
        }
        return static_cast<short>(events);
    }

    [[nodiscard]] base::Result<int> count_ready(const std::vector<pollfd>& entries) const {
        int ready = 0;
        for (const pollfd& entry : entries) {
            if ((entry.revents & POLLNVAL) != 0) {
                return base::Errno{EBADF};
            }
            for (const Kind& kind : kinds_) {
                ready += kind.fired(entry) ? 1 : 0;
            }
        }
        return ready;
    }

    void store(const std::vector<pollfd>& entries, int count) const {
        for (const Kind& kind : kinds_) {
            if (kind.set != nullptr) {
                std::fill_n(&kind.word(0), (count + NFDBITS - 1) / NFDBITS, 0);
            }
        }
        for (const pollfd& entry : entries) {
            for (const Kind& kind : kinds_) {
                if (kind.fired(entry)) {
                    kind.word(entry.fd) |= bit(entry.fd);
                }
            }
        }
    }

    int count_;
    Kind kinds_[3];
};

// Another thread may add an RDMA socket to the set while this one sleeps, so on a host with RDMA
// every wait goes through librdmacm, where it is still one system call for ordinary members.
bool epoll_may_see_rdma() {
    return host_has_rdma_cm() && hawser_rsocket_inside() == 0;
}

int wait_on_epoll(int epfd, epoll_event* events, int room, const timespec* timeout, const sigset_t* mask) {
    want_watched_ports();
    const int count = hawser_repoll_pwait(epfd, events, room, timeout, mask);
    return count > 0 ? merge_listener_events(events, count) : count;
}

int wait_on_epoll(int epfd, epoll_event* events, int room, int milliseconds, const sigset_t* mask) {
    const timespec timeout = to_timespec(std::chrono::milliseconds{milliseconds});
    return wait_on_epoll(epfd, events, room, milliseconds < 0 ? nullptr : &timeout, mask);
}

}  // namespace

HAWSER_INTERPOSE(int, poll, pollfd* fds, nfds_t count, int timeout) {
    if (!involves_rdma(fds, count)) {
        return libc::poll(fds, count, timeout);
    }
    return answer(
        [&] { return poll_descriptors(fds, count, base::Deadline::from_poll_timeout(timeout), nullptr); });
}

HAWSER_INTERPOSE(int, ppoll, pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask) {
    if (!involves_rdma(fds, count)) {
        return libc::ppoll(fds, count, timeout, mask);
    }
    return answer([&]() -> base::Result<int> {
        return poll_descriptors(fds, count, HAWSER_TRY(deadline_from(timeout)), mask);
    });
}

HAWSER_INTERPOSE(int, __poll_chk, pollfd* fds, nfds_t count, int timeout, size_t room) {
    if (count > room / sizeof *fds) {
        __chk_fail();
    }
    return interposed_poll(fds, count, timeout);
}

HAWSER_INTERPOSE(int, __ppoll_chk, pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask,
                 size_t room) {
    if (count > room / sizeof *fds) {
        __chk_fail();
    }
    return interposed_ppoll(fds, count, timeout, mask);
}

HAWSER_INTERPOSE(int, select, int count, fd_set* read, fd_set* write, fd_set* except, timeval* timeout) {
    Selection selection{count, read, write, except};
    if (!selection.involves_rdma() || (timeout != nullptr && (timeout->tv_sec < 0 || timeout->tv_usec < 0))) {
        return libc::select(count, read, write, except, timeout);
    }
    base::Deadline deadline = base::Deadline::never();
    if (timeout != nullptr && timeout->tv_sec < INT_MAX) {
        deadline = base::Deadline::after(std::chrono::seconds{timeout->tv_sec} +
                                         std::chrono::microseconds{static_cast<int>(timeout->tv_usec)});
    }
    const int ready = answer([&] { return selection.wait(deadline, nullptr); });
    if (!deadline.is_never()) {
        const timespec left = to_timespec(deadline.remaining());
        *timeout = {left.tv_sec, left.tv_nsec / 1000};
    }
    return ready;
}

HAWSER_INTERPOSE(int, pselect, int count, fd_set* read, fd_set* write, fd_set* except,
                 const timespec* timeout, const sigset_t* mask) {
    Selection selection{count, read, write, except};
    if (!selection.involves_rdma()) {
        return libc::pselect(count, read, write, except, timeout, mask);
    }
    return answer(
        [&]() -> base::Result<int> { return selection.wait(HAWSER_TRY(deadline_from(timeout)), mask); });
}

HAWSER_INTERPOSE(int, epoll_ctl, int epfd, int operation, int fd, epoll_event* event) {
    const auto ours = [&](Socket& socket) -> base::Status {
        HAWSER_TRY(control_watch(epfd, operation, socket, fd, event));
        if (operation == EPOLL_CTL_ADD && socket.state == State::listening && !socket.listening.wanted) {
            note_watched_listener();
        }
        if (operation == EPOLL_CTL_ADD) {
            begin_switch(socket);
        }
        return {};
    };
    return with_socket(fd, ours, [&] { return libc::epoll_ctl(epfd, operation, fd, event); });
}

HAWSER_INTERPOSE(int, epoll_wait, int epfd, epoll_event* events, int room, int timeout) {
    return epoll_may_see_rdma() ? wait_on_epoll(epfd, events, room, timeout, nullptr)
                                : libc::epoll_wait(epfd, events, room, timeout);
}

HAWSER_INTERPOSE(int, epoll_pwait, int epfd, epoll_event* events, int room, int timeout,
                 const sigset_t* mask) {
    return epoll_may_see_rdma() ? wait_on_epoll(epfd, events, room, timeout, mask)
                                : libc::epoll_pwait(epfd, events, room, timeout, mask);
}

HAWSER_INTERPOSE(int, epoll_pwait2, int epfd, epoll_event* events, int room, const timespec* timeout,
                 const sigset_t* mask) {
    return epoll_may_see_rdma() ? wait_on_epoll(epfd, events, room, timeout, mask)
                                : libc::epoll_pwait2(epfd, events, room, timeout, mask);
}

}  // namespace hawser::preload
