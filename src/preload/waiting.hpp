// Sleeping on the program's descriptors. Each call takes the lock itself, and is to be made below
// base::guarded.
#pragma once

#include <poll.h>

#include <csignal>
#include <optional>

#include "base/deadline.hpp"
#include "base/result.hpp"
#include "preload/route.hpp"

namespace hawser::preload {

// ppoll, for any mix of descriptors.
base::Result<int> poll_descriptors(pollfd* fds, nfds_t count, base::Deadline deadline, const sigset_t* mask);

timespec to_timespec(base::Clock::duration duration);

// A null time-out means no limit. EINVAL as from ppoll.
base::Result<base::Deadline> deadline_from(const timespec* timeout);

// The sleeps of one blocking socket call: they end with EAGAIN when the socket's time-out option
// says so, and with EINTR only for a handler that lacks SA_RESTART.
class SocketWait {
public:
    SocketWait(int fd, int timeout_option) : fd_(fd), timeout_option_(timeout_option) {}

    base::Status until_readable(int awaited);

private:
    int fd_;
    int timeout_option_;
    std::optional<base::Deadline> deadline_;
};

// Who moves the data of an indirect descriptor. While that is undecided, this sleeps or gives EAGAIN.
base::Result<Route> settle(int fd, bool may_sleep, int timeout_option);

}  // namespace hawser::preload
