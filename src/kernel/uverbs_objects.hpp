// What a verbs context still holds, which libibverbs has no call to tell.
#pragma once

#include "base/result.hpp"

namespace hawser::kernel {

// How many protection domains, XRC domains, completion queues and completion channels are alive on it.
// Every other kind of object hangs from one of these. Fails before Linux 5.0, and once the driver
// has cut the context off.
base::Result<unsigned> count_verbs_objects(int command_fd);

}  // namespace hawser::kernel
