// The process's connections to ibacm. The daemon takes one request for each read, so each question that
// is under way has a connection to itself. One is kept for the next.
#pragma once

#include <functional>

#include "common/base/deadline.hpp"
#include "common/base/result.hpp"
#include "librdmacm/cm/lookup/acm_message.hpp"

namespace hawser::cm {

// False if the daemon doesn't run, or has been failing and is left alone for a while. Never waits.
bool acm_is_worth_asking();

// Nothing if the daemon doesn't run, has no route, or takes too long; the kernel can always be asked instead.
std::optional<AcmAnswer> ask_acm(const AcmQuestion& question, base::Deadline deadline);

// Runs work that asks the daemon on a helper thread. The work must not throw.
base::Status run_on_acm_thread(std::function<void()> work);

}  // namespace hawser::cm
