// How an interposed call does its work on one of our sockets.
#pragma once

#include "common/base/c_edge.hpp"
#include "preload/libc.hpp"
#include "preload/rsockets/lock.hpp"
#include "preload/rsockets/records.hpp"

namespace hawser::preload::rsockets {

// Turns the body's Result into a C return value, and leaves errno alone on success. The body must not sleep.
template <class Body>
auto answer(Body&& body) {
    const Deferral deferral;
    const int saved = errno;
    auto result = base::guarded(std::forward<Body>(body));
    errno = saved;
    return base::to_c(std::move(result));
}

// Calls `ours` under the lock if the descriptor is one of our sockets, and `theirs` otherwise.
template <class Ours, class Theirs>
int with_socket(int fd, Ours&& ours, Theirs&& theirs) {
    if (route_of(fd).is_ordinary()) {
        return theirs();
    }
    return answer([&]() -> base::Result<int> {
        const Lock lock;
        const SocketPtr socket = find_socket(fd);
        if (!socket) {
            return base::from_syscall(theirs());
        }
        if constexpr (std::is_same_v<decltype(ours(*socket)), base::Status>) {
            HAWSER_TRY(ours(*socket));
            return 0;
        } else {
            return ours(*socket);
        }
    });
}

}  // namespace hawser::preload::rsockets
