// Accepting from whichever side of a listener has a connection.
#pragma once

#include "preload/socket.hpp"

namespace hawser::preload {

// accept4, for a socket that we have a record of. Takes the lock itself, and may sleep.
base::Result<int> accept_connection(int fd, sockaddr* address, socklen_t* length, int flags);

}  // namespace hawser::preload
