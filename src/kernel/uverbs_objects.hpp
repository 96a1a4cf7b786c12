// What a verbs context still holds, which libibverbs has no call to tell.
#pragma once

#include "base/result.hpp"

namespace hawser::kernel {

// Whether any protection domain, XRC domain, completion queue or completion channel is alive on it.
// Every other kind of object hangs from one of these. Fails before Linux 5.0, and once the driver
// has cut the context off.
base::Result<bool> holds_verbs_objects(int command_fd);

}  // namespace hawser::kernel
