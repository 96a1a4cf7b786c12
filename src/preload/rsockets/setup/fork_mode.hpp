// Fork mode. A connection starts on TCP, which can follow a fork, and moves to RDMA in whichever
// process first uses it or waits for it:
//
//   server: takes the RDMA port, sends four zero bytes over TCP, accepts one connection
//   client: reads those bytes, connects over RDMA
//
// If a step fails, the connection is reset. Everything here needs the lock.
#pragma once

#include "preload/rsockets/socket_record.hpp"

namespace hawser::preload::rsockets {

void prepare_switch(SocketRecord& socket, const SocketAddress& peer, bool server);

// The program uses the socket in this process.
void begin_switch(SocketRecord& socket);

// Either process may be the one to use a socket that is still idle.
void share_switching(SocketRecord& socket, bool in_child);

// Resets the connection.
void abandon_switch(SocketRecord& socket, const std::string& why);

}  // namespace hawser::preload::rsockets
