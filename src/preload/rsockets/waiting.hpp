// Sleeping on the program's descriptors.
#pragma once

#include "preload/blocking.hpp"
#include "preload/rsockets/route.hpp"
#include "preload/transfer_call.hpp"

namespace hawser::preload::rsockets {

// One sleep of a blocking call, until the socket may be ready. It fails when the call must end. With
// `only_nap` it ends after a moment. Call it outside any Deferral.
base::Status await(int fd, Way way, BlockingCall& call, bool has_moved_bytes = false, bool only_nap = false);

// Who moves the data of an indirect descriptor; EAGAIN while that is undecided. Takes the lock itself, and is
// to be called below base::guarded.
base::Result<DescriptorRoute> settle(int fd);

}  // namespace hawser::preload::rsockets
