// Connecting over RDMA. Nothing here waits, and everything needs the lock.
#pragma once

#include "preload/rsockets/socket_record.hpp"

namespace hawser::preload::rsockets {

// Leaves a fresh socket connecting.
base::Status start_connect(SocketRecord& socket, const SocketAddress& peer);

// Opens the socket's rsocket and starts it towards socket.peer. A time-out of 0 means none.
base::Status dial(SocketRecord& socket, const SocketAddress& source, std::chrono::milliseconds timeout,
                  bool allow_iwarp);

// EINPROGRESS until the dial has ended.
base::Status dial_outcome(const SocketRecord& socket);

// Logs the failure of a connecting socket, too.
void abandon_connect(SocketRecord& socket, int error);

void fail_connect(SocketRecord& socket, int error);

// Why RDMA failed, for the log.
std::string failure_text(int error);

}  // namespace hawser::preload::rsockets
