#include "preload/waiting.hpp"

#include <sys/signalfd.h>

#include <vector>

#include "preload/fork_mode.hpp"
#include "preload/libc.hpp"
#include "preload/listener.hpp"
#include "preload/lock.hpp"
#include "preload/process.hpp"
#include "preload/records.hpp"
#include "rdmacm/private.h"

namespace hawser::preload {
namespace {

constexpr long nanoseconds_per_second = 1'000'000'000;
constexpr std::chrono::hours practically_never{24 * 365 * 100};
constexpr std::chrono::milliseconds blind_recheck{10};

// One pass of a poll. The program's entries come first, translated. An indirect socket adds its
// change signal, and a listener its rsocket.
class PollPass {
public:
    PollPass(pollfd* fds, nfds_t count) : asked_(fds), count_(count), entries_(fds, fds + count) {
        for (nfds_t index = 0; index < count; ++index) {
            translate(index);
        }
    }

    base::Result<int> run(base::Deadline deadline, const sigset_t* mask) {
        if (blind_) {
            deadline = std::min(deadline, base::Deadline::after(blind_recheck));
        }
        const timespec left = to_timespec(deadline.remaining());
        {
            const base::CancelWindow window;
            HAWSER_TRY(base::from_syscall(hawser_rppoll(entries_.data(), entries_.size(),
                                                        deadline.is_never() ? nullptr : &left, mask)));
        }
        for (const Extra& extra : extras_) {
            short& events = entries_[extra.index].revents;
            if (entries_[extra.entry].revents != 0) {
                events = 0;  // it has changed, so look again
            } else {
                events = static_cast<short>(events | extra.certain |
                                            (entries_[extra.entry + 1].revents & ~POLLNVAL));
            }
        }
        int ready = 0;
        for (nfds_t index = 0; index < count_; ++index) {
            asked_[index].revents = entries_[index].revents;
            ready += entries_[index].revents != 0 ? 1 : 0;
        }
        return ready;
    }

private:
    struct Extra {
        nfds_t index;
        size_t entry;
        short certain;
        std::shared_ptr<base::Fd> change;
    };

    void translate(nfds_t index) {
        const Route route = route_of(asked_[index].fd);
        if (route.is_rsocket()) {
            entries_[index].fd = route.rsocket();
        } else if (route.is_indirect()) {
            const Lock lock;
            if (const SocketPtr socket = find_socket(asked_[index].fd)) {
                translate_socket(index, *socket);
            }
        }
    }

    void translate_socket(nfds_t index, Socket& socket) {
        if (socket.state == State::listening) {
            want_port(socket);
        }
        begin_switch(socket);
        if (const Route route = route_for(socket); !route.is_indirect()) {
            entries_[index].fd = route.is_rsocket() ? route.rsocket() : asked_[index].fd;
            return;
        }
        if (socket.state == State::inherited) {
            (void)refuse_inherited(socket);  // the program may close it without trying to read
        }
        const short events = asked_[index].events;
        // The kernel socket of these is unconnected, and so reports POLLHUP at once.
        const bool broken = socket.state == State::failed || socket.state == State::inherited;
        const base::Result<std::shared_ptr<base::Fd>> change = change_signal(socket);
        blind_ = blind_ || !change;
        extras_.push_back({index, entries_.size(),
                           static_cast<short>(broken ? POLLERR | (events & POLLIN) : 0),
                           change ? *change : nullptr});
        entries_.push_back({change ? (*change)->get() : -1, POLLIN, 0});
        entries_.push_back({waits_on_rsocket(socket) ? socket.rsocket : -1, events, 0});
        entries_[index].fd = waits_on_kernel(socket) ? asked_[index].fd : -1;
    }

    pollfd* asked_;
    nfds_t count_;
    std::vector<pollfd> entries_;
    std::vector<Extra> extras_;
    bool blind_ = false;  // there was no descriptor left for a change signal
};

base::Deadline socket_deadline(int fd, int option) {
    timeval limit{};
    socklen_t length = sizeof limit;
    libc::getsockopt(fd, SOL_SOCKET, option, &limit, &length);
    const timespec timeout{limit.tv_sec, limit.tv_usec * 1000};
    return *deadline_from(limit.tv_sec != 0 || limit.tv_usec != 0 ? &timeout : nullptr);
}

// The unblocked signals whose handlers ask for calls to be restarted.
sigset_t restarting_signals(const sigset_t& blocked) {
    sigset_t restarting;
    ::sigemptyset(&restarting);
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction action{};
        if (::sigismember(&blocked, number) == 0 && ::sigaction(number, nullptr, &action) == 0 &&
            (action.sa_flags & SA_RESTART) != 0 && action.sa_handler != SIG_DFL &&
            action.sa_handler != SIG_IGN) {
            ::sigaddset(&restarting, number);
        }
    }
    return restarting;
}

}  // namespace

base::Result<int> poll_descriptors(pollfd* fds, nfds_t count, base::Deadline deadline, const sigset_t* mask) {
    for (bool last = false; !last;) {
        last = deadline.expired();
        if (const int ready = HAWSER_TRY(PollPass{fds, count}.run(deadline, mask)); ready != 0) {
            return ready;
        }
    }
    return 0;
}

timespec to_timespec(base::Clock::duration duration) {
    const auto seconds = std::chrono::floor<std::chrono::seconds>(duration);
    return {static_cast<time_t>(seconds.count()),
            static_cast<long>(std::chrono::nanoseconds{duration - seconds}.count())};
}

base::Result<base::Deadline> deadline_from(const timespec* timeout) {
    if (timeout == nullptr) {
        return base::Deadline::never();
    }
    if (timeout->tv_sec < 0 || timeout->tv_nsec < 0 || timeout->tv_nsec >= nanoseconds_per_second) {
        return base::Errno{EINVAL};
    }
    if (timeout->tv_sec > std::chrono::seconds{practically_never}.count()) {
        return base::Deadline::never();
    }
    return base::Deadline::after(std::chrono::seconds{timeout->tv_sec} +
                                 std::chrono::nanoseconds{timeout->tv_nsec});
}

// poll is never restarted, and doesn't say which signal ended it. So the restarting signals are
// blocked for the sleep and wake it through a signalfd; their handlers run as it returns.
base::Status SocketWait::until_readable(int awaited) {
    if (!deadline_) {
        deadline_ = socket_deadline(fd_, timeout_option_);
    }
    sigset_t mask;
    ::pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    base::Fd signals;
    if (deadline_->is_never()) {
        const sigset_t restarting = restarting_signals(mask);
        if (::sigisemptyset(&restarting) == 0) {
            if (auto opened = own_descriptor(::signalfd(-1, &restarting, SFD_CLOEXEC))) {
                signals = std::move(*opened);
                ::sigorset(&mask, &mask, &restarting);
            }
        }
    }
    pollfd entries[] = {{awaited, POLLIN, 0}, {signals.get(), POLLIN, 0}};
    if (HAWSER_TRY(poll_descriptors(entries, std::size(entries), *deadline_, &mask)) == 0) {
        return base::Errno{EAGAIN};
    }
    return {};
}

base::Result<Route> settle(int fd, bool may_sleep, int timeout_option) {
    for (SocketWait wait{fd, timeout_option};;) {
        std::shared_ptr<base::Fd> change;
        {
            const Lock lock;
            const SocketPtr socket = find_socket(fd);
            if (!socket) {
                return Route::ordinary();
            }
            begin_switch(*socket);
            if (socket->state == State::inherited) {
                return refuse_inherited(*socket);
            }
            if (socket->state == State::failed) {
                enter(*socket, State::fresh);
                return base::Errno{socket->attempt.error};
            }
            if (socket->state != State::connecting && socket->state != State::switching) {
                return socket->state == State::listening ? Route::recorded() : route_for(*socket);
            }
            if (!may_sleep) {
                return base::Errno{EAGAIN};
            }
            if (const auto signal = change_signal(*socket)) {
                change = *signal;
            }
        }
        if (change) {
            HAWSER_TRY(wait.until_readable(change->get()));
        } else {
            HAWSER_TRY(poll_descriptors(nullptr, 0, base::Deadline::after(blind_recheck), nullptr));
        }
    }
}

}  // namespace hawser::preload
