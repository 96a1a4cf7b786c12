// The thread that moves sockets on while the program is busy elsewhere: it ends connects, takes fork mode's
// steps, and waits for RDMA ports. It runs only while a socket needs it.
// Everything here needs the lock.
#pragma once

#include "preload/rsockets/socket_record.hpp"

namespace hawser::preload::rsockets::keeper {

using Step = void (*)(SocketRecord&);

// `step` runs once, under the lock, when any of what was asked for the socket comes to pass.
base::Status await_descriptor(SocketRecord& socket, int fd, uint32_t events, Step step);
base::Status await_time(SocketRecord& socket, std::chrono::milliseconds pause, Step step);

// Call this before closing an awaited descriptor.
void forget(SocketRecord& socket);

// Forgets every socket and lets the thread end.
void dismiss();

// Returns once a dismissed thread has closed its descriptors. Call it without the lock.
void await_dismissed();

// The thread did not follow the fork, and its descriptors are the parent's.
void reset_in_child();

}  // namespace hawser::preload::rsockets::keeper
