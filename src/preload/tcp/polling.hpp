// poll, for descriptors among which some sockets have records.
#pragma once

#include <poll.h>

#include <csignal>
#include <span>

#include "common/base/deadline.hpp"
#include "common/base/result.hpp"
#include "preload/callback.hpp"

namespace hawser::preload::tcp {

// Whether a wait for this descriptor must go through the calls below.
bool concerns_us(int fd);

// Calls `plain` and returns true, unless one of the sockets is attached. Meanwhile none of them starts to
// receive over RDMA, which would not end the kernel's wait.
bool wait_in_kernel(std::span<const pollfd> entries, Callback<void()> plain);

// ppoll, for any mix of descriptors. The first may also return 0 before the deadline.
base::Result<int> poll_once(std::span<pollfd> entries, base::Deadline deadline, const sigset_t* mask);
base::Result<int> poll_descriptors(std::span<pollfd> entries, base::Deadline deadline, const sigset_t* mask);

}  // namespace hawser::preload::tcp
