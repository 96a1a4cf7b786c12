// poll() and select() over rsockets and ordinary descriptors together.
#pragma once

#include <poll.h>
#include <sys/select.h>

#include <csignal>
#include <span>

#include "common/base/deadline.hpp"
#include "common/base/result.hpp"

namespace hawser::rsocket {

// Takes no lock.
bool has_rsocket(std::span<const pollfd> fds);

base::Result<int> poll_mixed(std::span<pollfd> fds, base::Deadline deadline, const sigset_t* mask);

// The sets may be larger than fd_set.
base::Result<int> select_mixed(int count, fd_set* reading, fd_set* writing, fd_set* exceptional,
                               base::Deadline deadline);

}  // namespace hawser::rsocket
