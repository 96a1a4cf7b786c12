// Entry points for waiting on rsockets and ordinary descriptors.
#include <fcntl.h>
#include <rdma/rsocket.h>

#include "common/base/fd.hpp"
#include "librdmacm/api/private.h"
#include "librdmacm/api/socket_entry.hpp"
#include "librdmacm/rsocket/poll/poll.hpp"
#include "librdmacm/rsocket/poll/repoll_set.hpp"

using hawser::base::Deadline;
using hawser::base::Errno;
using hawser::base::Result;
using hawser::rdmacm::enter_rsocket;
using hawser::rdmacm::leave_rsocket;
using hawser::rsocket::at_once;
using hawser::rsocket::RepollSet;

namespace {

Deadline deadline_of(int milliseconds) {
    return milliseconds == 0 ? at_once : Deadline::from_poll_timeout(milliseconds);
}

Result<Deadline> deadline_of(int64_t seconds, int64_t nanoseconds) {
    constexpr int64_t as_good_as_never = 1'000'000'000;
    if (seconds < 0 || nanoseconds < 0 || nanoseconds >= 1'000'000'000) {
        return Errno{EINVAL};
    }
    if (seconds == 0 && nanoseconds == 0) {
        return at_once;
    }
    return seconds > as_good_as_never
               ? Deadline::never()
               : Deadline::after(std::chrono::seconds{seconds} + std::chrono::nanoseconds{nanoseconds});
}

Result<Deadline> deadline_of(const timespec* timeout) {
    return timeout == nullptr ? Deadline::never() : deadline_of(timeout->tv_sec, timeout->tv_nsec);
}

int poll_any(pollfd* fds, nfds_t count, Result<Deadline> deadline, const sigset_t* mask,
             const char* name = __builtin_FUNCTION()) {
    if (!deadline || count > INT_MAX || (fds == nullptr && count > 0)) {
        return leave_rsocket<int>(Errno{deadline && count <= INT_MAX ? EFAULT : EINVAL}, name);
    }
    if (!hawser::rsocket::has_rsocket({fds, count})) {
        return leave_rsocket(hawser::rsocket::sleep_in_poll({fds, count}, *deadline, mask), name);
    }
    return enter_rsocket([&] { return hawser::rsocket::poll_mixed({fds, count}, *deadline, mask); }, name);
}

int wait_on_set(int epfd, epoll_event* events, int capacity, Result<Deadline> deadline, const sigset_t* mask,
                const char* name = __builtin_FUNCTION()) {
    const int saved = errno;
    const Result<int> ready =
        deadline ? RepollSet::wait(epfd, events, capacity, *deadline, mask) : Errno{EINVAL};
    errno = saved;
    return leave_rsocket(ready, name);
}

}  // namespace

HAWSER_EXPORT int rpoll(pollfd* fds, nfds_t nfds, int timeout) {
    return poll_any(fds, nfds, deadline_of(timeout), nullptr);
}

HAWSER_EXPORT int hawser_rppoll(pollfd* fds, nfds_t nfds, const timespec* timeout, const sigset_t* mask) {
    return poll_any(fds, nfds, deadline_of(timeout), mask);
}

HAWSER_EXPORT int rselect(int nfds, fd_set* readfds, fd_set* writefds, fd_set* exceptfds, timeval* timeout) {
    return enter_rsocket([&]() -> Result<int> {
        if (nfds < 0) {
            return Errno{EINVAL};
        }
        constexpr int64_t million = 1'000'000;
        const Deadline deadline =
            timeout == nullptr ? Deadline::never()
                               : HAWSER_TRY(deadline_of(std::min<int64_t>(timeout->tv_sec, INT64_MAX / 2) +
                                                            timeout->tv_usec / million,
                                                        timeout->tv_usec % million * 1000));
        return hawser::rsocket::select_mixed(nfds, readfds, writefds, exceptfds, deadline);
    });
}

HAWSER_EXPORT int repoll_create(int flags) {
    return enter_rsocket([&]() -> Result<int> {
        if ((flags & ~(O_CLOEXEC | O_NONBLOCK)) != 0) {
            return Errno{EINVAL};
        }
        auto epoll = HAWSER_TRY(hawser::base::Fd::adopt(::epoll_create1(flags & EPOLL_CLOEXEC)));
        hawser::rsocket::table::forget(epoll.get());
        HAWSER_TRY(RepollSet::of(epoll.get()));
        return epoll.release();
    });
}

HAWSER_EXPORT int repoll_ctl(int epfd, int op, int fd, epoll_event* event) {
    return enter_rsocket([&] { return RepollSet::control(epfd, op, fd, event); });
}

HAWSER_EXPORT int repoll_wait(int epfd, epoll_event* events, int maxevents, int timeout) {
    return wait_on_set(epfd, events, maxevents, deadline_of(timeout), nullptr);
}

HAWSER_EXPORT int hawser_repoll_pwait(int epfd, epoll_event* events, int maxevents, const timespec* timeout,
                                      const sigset_t* mask) {
    return wait_on_set(epfd, events, maxevents, deadline_of(timeout), mask);
}
