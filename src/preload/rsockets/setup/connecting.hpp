// Connecting over RDMA. Nothing here waits, and everything needs the lock.
#pragma once

#include "preload/rsockets/socket_record.hpp"

namespace hawser::preload::rsockets {

// Leaves a fresh socket connecting.
base::Status start_connect(Socket& socket, const Address& peer);

// Opens the socket's rsocket and starts it towards socket.peer. A time-out of 0 means none.
base::Status dial(Socket& socket, const Address& source, std::chrono::milliseconds timeout, bool allow_iwarp);

// EINPROGRESS until the dial has ended.
base::Status dial_outcome(const Socket& socket);

// Logs the failure of a connecting socket, too.
void abandon_connect(Socket& socket, int error);

void fail_connect(Socket& socket, int error);

// Why RDMA failed, for the log.
std::string failure_text(int error);

}  // namespace hawser::preload::rsockets
