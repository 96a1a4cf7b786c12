// Our sockets' places in the program's epoll sets. A set stays the kernel's own, and its ordinary
// members never pass through here. As a socket changes state, we put its kernel side, its rsocket,
// both or neither in each set.
#pragma once

#include "preload/socket.hpp"

namespace hawser::preload {

struct EpollSet {
    std::vector<int> fds;  // the program's; empty once it has closed them all
    base::Fd repoll;       // our duplicate, through which rsockets join
};

// These need the lock.
base::Status control_watch(int epfd, int operation, Socket& socket, int fd, const epoll_event* event);
void update_watches(Socket& socket);
void detach_rsockets(EpollSet& set);
void close_repoll(base::Fd& set);

// A listener is in a set twice. This makes one event of the two, and returns the new count. It
// takes the lock itself, and only for EPOLLONESHOT.
int merge_listener_events(epoll_event* events, int count);

}  // namespace hawser::preload
