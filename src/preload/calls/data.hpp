// For calls that are made of many sends or receives.
#pragma once

#include "preload/signals.hpp"
#include "preload/transfer_call.hpp"

namespace hawser::preload {

// send, whichever way the socket goes.
ssize_t send_bytes(int fd, const void* buffer, size_t size, int flags);

// Once such a call has moved something: false if it must end rather than take its next step. As in the
// kernel, any signal that has a handler ends it.
bool await_more(int fd, Way way, int flags, const SignalsSeen& signals);

}  // namespace hawser::preload
