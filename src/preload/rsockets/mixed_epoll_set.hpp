// Our sockets' places in the program's epoll sets. A set stays the kernel's own, and its ordinary
// members never pass through here. As a socket changes state, we put its kernel side, its rsocket
// or neither in each set.
#pragma once

#include "preload/rsockets/socket_record.hpp"

namespace hawser::preload::rsockets {

struct MixedEpollSet {
    std::vector<int> fds;  // the program's; empty once it has closed them all
    base::Fd repoll;       // our duplicate, through which rsockets join
};

// These need the lock.
base::Status control_watch(int epfd, int operation, SocketRecord& socket, int fd, const epoll_event* event);
void update_watches(SocketRecord& socket);
void detach_rsockets(MixedEpollSet& set);
void close_repoll(base::Fd& set);

}  // namespace hawser::preload::rsockets
