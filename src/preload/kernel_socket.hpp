// Small questions to a kernel socket, which go round our own interposers.
#pragma once

#include <fcntl.h>

#include "preload/libc.hpp"

namespace hawser::preload {

inline bool is_nonblocking(int fd) {
    return (libc::fcntl(fd, F_GETFL) & O_NONBLOCK) != 0;
}

inline short kernel_events(int fd, short events) {
    pollfd entry{fd, events, 0};
    libc::poll(&entry, 1, 0);
    return entry.revents;
}

// Zero on failure.
template <class Value = int>
Value kernel_option(int fd, int level, int name) {
    Value value{};
    socklen_t length = sizeof value;
    return libc::getsockopt(fd, level, name, &value, &length) == 0 ? value : Value{};
}

inline void set_kernel_option(int fd, int level, int name, int value) {
    libc::setsockopt(fd, level, name, &value, socklen_t{sizeof value});
}

// Resets the connection and leaves the socket unconnected, so that every holder gets errors from it.
inline void dissolve_connection(int fd) {
    const sockaddr nowhere{AF_UNSPEC, {}};
    libc::connect(fd, &nowhere, socklen_t{sizeof nowhere});
}

}  // namespace hawser::preload
