// Fork mode. A connection starts on TCP, which can follow a fork, and moves to RDMA in whichever
// process first uses it or waits for it:
//
//   server: takes the RDMA port, sends four zero bytes over TCP, accepts one connection
//   client: reads those bytes, connects over RDMA
//
// A client that then can't connect sends one urgent byte, and both stay on TCP. A server can
// send one in place of the four. rdma-core does neither. Everything here needs the lock.
#pragma once

#include "preload/socket.hpp"

namespace hawser::preload {

void prepare_switch(Socket& socket, const Address& peer, bool server);

// The program uses the socket in this process.
void begin_switch(Socket& socket);

// Keeps an idle socket on TCP, or returns false. A client is still switching until its cue has come.
bool decline_switch(Socket& socket);

// Either process may be the one to use a socket that is still idle.
void share_switching(Socket& socket, bool in_child);

void abandon_switch(Socket& socket, const std::string& why);

}  // namespace hawser::preload
