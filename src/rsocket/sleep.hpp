// The only places where a program's thread sleeps in rsocket code.
#pragma once

#include <poll.h>
#include <sys/epoll.h>

#include <csignal>
#include <span>

#include "base/deadline.hpp"
#include "base/result.hpp"

namespace hawser::rsocket {

// Marks the thread as running rsocket code, so that the preload leaves its libc calls alone.
class Inside {
public:
    explicit Inside(bool inside = true);
    ~Inside();
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;

    static bool now();
    [[nodiscard]] bool was_inside() const { return before_; }

private:
    bool before_;
};

// A deadline that has passed, known without reading the clock.
inline constexpr base::Deadline at_once{base::Clock::time_point{}};

// These go round libc's wrappers, which the preload replaces. They are cancellation points, and
// signal handlers that interrupt them are not Inside.
base::Result<int> sleep_in_poll(std::span<pollfd> fds, base::Deadline deadline, const sigset_t* mask);
base::Result<int> sleep_in_epoll(int epfd, epoll_event* events, int capacity, base::Deadline deadline,
                                 const sigset_t* mask);
base::Status sleep_in_read(int eventfd);

// poll() gives EINTR even under SA_RESTART, and does not say which signal came. This is true only
// if no handler of this process asks for a restart.
bool every_signal_interrupts();

}  // namespace hawser::rsocket
