// Listening on TCP and RDMA at once.
//
// Any number of processes can share a TCP listener, but an RDMA port has one owner, and its
// descriptors work only in the process that opened them. So the port goes with a lease: a name in
// the abstract socket namespace. Processes that want the port connect to that name. This asks an
// idle holder to let go, and the kernel hangs up on them when the holder closes or dies.
//
// Everything here needs the lock unless it says otherwise.
#pragma once

#include "preload/socket.hpp"

namespace hawser::preload {

base::Status start_listening(Socket& socket, int backlog);
std::vector<SocketPtr> all_listeners();

// This process waits for connections on the socket, so it should have the port if nobody does.
void want_port(Socket& listener);

// The same for every listener in an epoll set. This takes the lock itself, and only if there is news.
void want_watched_ports();
void note_watched_listener();

// The program is about to connect to this port, perhaps before the same thread accepts.
void expect_own_client(uint16_t port);

// Whether we had a listener there at a very recent fork.
bool port_may_be_changing_hands(uint16_t port);

void share_listener(Socket& listener, bool in_child);
void leave_port(Socket& listener);
void return_to_port(Socket& listener);

// Opens the socket's rsocket as a listener that answers a request only in accept.
base::Status listen_over_rdma(Socket& socket, const Address& local, int backlog);

}  // namespace hawser::preload
