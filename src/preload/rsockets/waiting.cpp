#include "preload/rsockets/waiting.hpp"

#include <rdma/rsocket.h>

#include <vector>

#include "common/base/threads/signal_hold.hpp"
#include "librdmacm/api/private.h"
#include "preload/rsockets/calls.hpp"
#include "preload/rsockets/edge.hpp"
#include "preload/rsockets/process_changes.hpp"
#include "preload/rsockets/setup/fork_mode.hpp"
#include "preload/rsockets/setup/listening.hpp"

namespace hawser::preload::rsockets {
namespace {

constexpr std::chrono::milliseconds blind_recheck{10};
constexpr std::chrono::milliseconds nap{1};

// Runs a wait of librdmacm's, which gets the mask to sleep with. A signal ends it, and the program's handler
// runs only once librdmacm has tidied up, so that the handler may longjmp.
template <class Wait>
base::Result<int> with_handlers_afterwards(bool may_sleep, const sigset_t* asked, Wait wait) {
    base::SignalHold hold;
    if (may_sleep || asked != nullptr) {
        (void)hold.caught();
    }
    bool signalled = false;
    const base::Result<int> result = [&] {
        const Deferral deferral;
        const base::Result<int> waited =
            base::guarded([&] { return wait(asked != nullptr ? asked : hold.mask()); });
        signalled = hold.mask() != nullptr && leave_deferred_signals_blocked();
        return waited;
    }();
    if (const timespec no_time{}; signalled) {
        libc::ppoll(nullptr, nfds_t{0}, &no_time, asked != nullptr ? asked : hold.mask());
    }
    return result;
}

// One pass of a poll. The program's entries come first, translated. An indirect socket adds its
// change signal, and a listener its rsocket.
class PollPass {
public:
    PollPass(pollfd* fds, nfds_t count) : asked_(fds), count_(count), entries_(fds, fds + count) {
        for (nfds_t index = 0; index < count; ++index) {
            translate(index);
        }
    }

    base::Result<int> run(base::Deadline deadline, const sigset_t* mask) {
        if (blind_) {
            deadline = std::min(deadline, base::Deadline::after(blind_recheck));
        }
        const timespec left = to_timespec(deadline.remaining());
        {
            const base::CancelWindow window;
            HAWSER_TRY(base::from_syscall(hawser_rppoll(entries_.data(), entries_.size(),
                                                        deadline.is_never() ? nullptr : &left, mask)));
        }
        for (const Extra& extra : extras_) {
            short& events = entries_[extra.index].revents;
            if (entries_[extra.entry].revents != 0) {
                events = 0;  // it has changed, so look again
            } else {
                events = static_cast<short>(events | extra.certain |
                                            (entries_[extra.entry + 1].revents & ~POLLNVAL));
            }
        }
        int ready = 0;
        for (nfds_t index = 0; index < count_; ++index) {
            asked_[index].revents = entries_[index].revents;
            ready += entries_[index].revents != 0 ? 1 : 0;
        }
        return ready;
    }

private:
    struct Extra {
        nfds_t index;
        size_t entry;
        short certain;
        std::shared_ptr<base::Fd> change;
    };

    void translate(nfds_t index) {
        const DescriptorRoute route = route_of(asked_[index].fd);
        if (route.is_rsocket()) {
            entries_[index].fd = route.rsocket();
        } else if (route.is_indirect()) {
            const Lock lock;
            if (const SocketPtr socket = find_socket(asked_[index].fd)) {
                translate_socket(index, *socket);
            }
        }
    }

    void translate_socket(nfds_t index, SocketRecord& socket) {
        if (socket.state == State::listening) {
            want_port(socket);
        }
        begin_switch(socket);
        if (const DescriptorRoute route = route_for(socket); !route.is_indirect()) {
            entries_[index].fd = route.is_rsocket() ? route.rsocket() : asked_[index].fd;
            return;
        }
        if (socket.state == State::inherited) {
            (void)refuse_inherited(socket);  // the program may close it without trying to read
        }
        const short events = asked_[index].events;
        // The kernel socket of these is unconnected, and so reports POLLHUP at once.
        const bool broken = socket.state == State::failed || socket.state == State::inherited;
        const base::Result<std::shared_ptr<base::Fd>> change = change_signal(socket);
        blind_ = blind_ || !change;
        extras_.push_back({index, entries_.size(),
                           static_cast<short>(broken ? POLLERR | (events & POLLIN) : 0),
                           change ? *change : nullptr});
        entries_.push_back({change ? (*change)->get() : -1, POLLIN, 0});
        entries_.push_back({waits_on_rsocket(socket) ? socket.rsocket : -1, events, 0});
        entries_[index].fd = waits_on_kernel(socket) ? asked_[index].fd : -1;
    }

    pollfd* asked_;
    nfds_t count_;
    std::vector<pollfd> entries_;
    std::vector<Extra> extras_;
    bool blind_ = false;  // there was no descriptor left for a change signal
};

timeval timeout_of(int fd, Way way) {
    const Deferral deferral;
    timeval limit{};
    socklen_t length = sizeof limit;
    const DescriptorRoute route = route_of(fd);
    return route.is_rsocket() &&
                   ::rgetsockopt(route.rsocket(), SOL_SOCKET, timeout_option(way), &limit, &length) == 0
               ? limit
               : kernel_option<timeval>(fd, SOL_SOCKET, timeout_option(way));
}

}  // namespace

base::Result<int> poll_descriptors(std::span<pollfd> entries, base::Deadline deadline, const sigset_t* mask) {
    return with_handlers_afterwards(
        !deadline.expired(), mask, [&](const sigset_t* in_sleep) -> base::Result<int> {
            for (bool last = false; !last;) {
                last = deadline.expired();
                if (const int ready =
                        HAWSER_TRY(PollPass{entries.data(), entries.size()}.run(deadline, in_sleep))) {
                    return ready;
                }
            }
            return 0;
        });
}

// Another thread may add an rsocket to the set while this one sleeps, so every wait goes through librdmacm.
int wait_on_epoll(int epfd, epoll_event* events, int room, const timespec* timeout, const sigset_t* mask) {
    const int saved = errno;
    const bool may_sleep = timeout == nullptr || timeout->tv_sec != 0 || timeout->tv_nsec != 0;
    const base::Result<int> count = with_handlers_afterwards(may_sleep, mask, [&](const sigset_t* in_sleep) {
        const EpollWait wait;
        want_watched_ports();
        const base::CancelWindow window;
        return base::from_syscall(hawser_repoll_pwait(epfd, events, room, timeout, in_sleep));
    });
    errno = saved;
    return base::to_c(count);
}

base::Status await(int fd, Way way, BlockingCall& call, bool has_moved_bytes, bool only_nap) {
    const base::Deadline deadline =
        HAWSER_TRY(call.next_sleep(has_moved_bytes, [&] { return timeout_of(fd, way); }));
    pollfd entry{only_nap ? -1 : fd, static_cast<short>(way == Way::in ? POLLIN : POLLOUT), 0};
    const int error =
        poll_descriptors({&entry, 1}, only_nap ? std::min(deadline, base::Deadline::after(nap)) : deadline,
                         nullptr)
            .error();
    // EINTR is final only if the handler says so.
    return base::Errno{error == EINTR ? call.next_sleep(has_moved_bytes, [] { return timeval{}; }).error()
                                      : error};
}

base::Result<DescriptorRoute> settle(int fd) {
    const Lock lock;
    const SocketPtr socket = find_socket(fd);
    if (!socket) {
        return DescriptorRoute::ordinary();
    }
    begin_switch(*socket);
    if (socket->state == State::inherited) {
        return refuse_inherited(*socket);
    }
    if (socket->state == State::failed) {
        enter(*socket, State::fresh);
        return base::Errno{socket->attempt.error};
    }
    if (socket->state == State::connecting || socket->state == State::switching) {
        return base::Errno{EAGAIN};
    }
    return socket->state == State::listening ? DescriptorRoute::recorded() : route_for(*socket);
}

}  // namespace hawser::preload::rsockets
