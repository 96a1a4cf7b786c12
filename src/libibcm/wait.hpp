// Waiting for one descriptor.
#pragma once

#include <poll.h>

#include "common/base/deadline.hpp"
#include "common/base/result.hpp"

namespace hawser::ibcm {

// Succeeds once the descriptor is readable or broken. Fails with ETIMEDOUT, or EINTR on a signal.
inline base::Status await_readable(int fd, base::Deadline deadline) {
    pollfd watched{fd, POLLIN, 0};
    const int ready = HAWSER_TRY(base::from_syscall(::poll(&watched, 1, deadline.poll_timeout())));
    return base::Errno{ready > 0 ? 0 : ETIMEDOUT};
}

inline base::Status await_readable_despite_signals(int fd, base::Deadline deadline) {
    for (;;) {
        const base::Status waited = await_readable(fd, deadline);
        if (waited.error() != EINTR) {
            return waited;
        }
    }
}

// EAGAIN unless it is readable now.
inline base::Status expect_readable(int fd) {
    const int error = await_readable_despite_signals(fd, base::Deadline::after({})).error();
    return base::Errno{error == ETIMEDOUT ? EAGAIN : error};
}

}  // namespace hawser::ibcm
