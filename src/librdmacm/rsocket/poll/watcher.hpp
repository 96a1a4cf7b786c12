// How a socket tells those who wait for it.
#pragma once

#include <poll.h>

#include <cstdint>

namespace hawser::rsocket {

inline constexpr uint32_t can_read = POLLIN | POLLRDNORM;
inline constexpr uint32_t can_write = POLLOUT | POLLWRNORM;

// An edge beside poll's bits: some send or step of set-up has finished.
inline constexpr uint32_t made_progress = 1U << 20;
// Another: there was progress, and a send can take bytes, if too few for POLLOUT.
inline constexpr uint32_t gained_room = 1U << 21;

struct Readiness {
    uint32_t events = 0;  // as poll and epoll report them; POLLNVAL once the socket is closed
    int wake_fd = -1;     // when this is readable, call Socket::on_wake_fd

    bool operator==(const Readiness&) const = default;
};

class Watcher {
public:
    // As an interest: every change, also when a socket stops being ready. The last call, at unwatch
    // or close, has POLLNVAL.
    static constexpr uint32_t everything = ~0U;

    // Called with the socket locked. `edges` has a bit for each kind of news, such as more data.
    virtual void changed(Readiness now, uint32_t edges) = 0;

protected:
    ~Watcher() = default;
};

}  // namespace hawser::rsocket
