// Listening on RDMA. The kernel socket only reserves the port.
//
// An RDMA port has one owner, and its descriptors work only in the process that opened them. So a process
// that forks before it has waited for a connection lets the port go, and the first process to wait takes it.
// Connections that had come by then stay with the parent.
//
// Everything here needs the lock unless it says otherwise.
#pragma once

#include "preload/rsockets/socket_record.hpp"

namespace hawser::preload::rsockets {

base::Status start_listening(SocketRecord& socket, int backlog);

// This process waits for connections on the socket, so it should have the port as soon as that is free.
void want_port(SocketRecord& listener);

// The same for every listener in an epoll set. This takes the lock itself, and only if there is news.
void want_watched_ports();
void note_watched_listener(SocketRecord& listener);

// While one lives, a listener that joins a set is wanted at once, since the waiting thread may never wake.
// It needs no lock.
class EpollWait {
public:
    EpollWait();
    ~EpollWait();
    EpollWait(const EpollWait&) = delete;
    EpollWait& operator=(const EpollWait&) = delete;

    static void reset_in_child();
};

// Whether we had a listener there at a very recent fork, so that its port may be between two owners.
bool port_was_just_shared(uint16_t port);

// Before a fork, and after it.
void prepare_to_share(SocketRecord& listener);
void share_listener(SocketRecord& listener, bool in_child);
void leave_port(SocketRecord& listener);
void return_to_port(SocketRecord& listener);

// Opens the socket's rsocket as a listener.
base::Status listen_over_rdma(SocketRecord& socket, const SocketAddress& local, int backlog);
bool means_port_is_taken(int error);

}  // namespace hawser::preload::rsockets
