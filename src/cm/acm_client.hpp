// The process's connection to ibacm.
#pragma once

#include <chrono>

#include "cm/acm_message.hpp"

namespace hawser::cm {

// Nothing if the daemon doesn't run, has no route, or takes too long; the kernel can always be asked
// instead. A process tries to connect once, and drops a daemon that misbehaves for good.
std::optional<AcmAnswer> ask_acm(const AcmQuestion& question, std::chrono::milliseconds patience);

}  // namespace hawser::cm
