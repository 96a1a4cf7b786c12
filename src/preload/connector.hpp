// Connecting: RDMA first, and the kernel socket if that fails. Nothing here waits, and everything
// needs the lock unless it says otherwise.
#pragma once

#include "preload/socket.hpp"

namespace hawser::preload {

// Leaves a fresh socket connecting over RDMA, or ordinary for the caller to connect. Fails only
// when RDMA is mandatory.
base::Status start_connect(Socket& socket, const Address& peer);

// Opens the socket's rsocket and starts it towards socket.peer. A time-out of 0 means none.
base::Status dial(Socket& socket, const Address& source, std::chrono::milliseconds timeout, bool allow_iwarp);

// EINPROGRESS until the dial has ended.
base::Status dial_outcome(const Socket& socket);

// Gives up on RDMA for a connecting socket.
void abandon_connect(Socket& socket, int error);

void fail_connect(Socket& socket, int error);

// Needs no lock.
void note_tcp_refusal();

// Why RDMA failed, for the log.
std::string failure_text(int error);

}  // namespace hawser::preload
