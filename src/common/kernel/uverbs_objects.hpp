// What a verbs context still holds, which libibverbs has no call to tell.
#pragma once

#include "common/base/result.hpp"

namespace hawser::kernel {

// Every other kind of object hangs from one of these.
struct VerbsObjects {
    unsigned domains_and_queues = 0;  // protection domains, XRC domains and completion queues
    // One that was destroyed counts until nothing holds its file: a poll() in another thread, for example,
    // or a child that has yet to exec.
    unsigned completion_channels = 0;
};

// Fails before Linux 5.0, and once the driver has cut the context off.
base::Result<VerbsObjects> count_verbs_objects(int command_fd);

}  // namespace hawser::kernel
