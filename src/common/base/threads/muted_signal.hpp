// While it lives, a signal that a system call of this thread raises is dropped. One that was pending stays
// so. It leaves errno alone, and does not act on cancellation.
#pragma once

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

namespace hawser::base {

class MutedSignal {
public:
    explicit MutedSignal(int number) {
        sigset_t others;
        ::sigemptyset(&signal_);
        ::sigaddset(&signal_, number);
        ::pthread_sigmask(SIG_BLOCK, &signal_, &others);
        was_blocked_ = ::sigismember(&others, number) == 1;
        was_pending_ = was_blocked_ && ::sigpending(&others) == 0 && ::sigismember(&others, number) == 1;
    }

    ~MutedSignal() {
        if (!was_pending_) {
            const int error = errno;
            const timespec no_time{};
            ::syscall(SYS_rt_sigtimedwait, &signal_, nullptr, &no_time, _NSIG / 8);
            errno = error;
        }
        if (!was_blocked_) {
            ::pthread_sigmask(SIG_UNBLOCK, &signal_, nullptr);
        }
    }

    MutedSignal(const MutedSignal&) = delete;
    MutedSignal& operator=(const MutedSignal&) = delete;

private:
    sigset_t signal_{};
    bool was_blocked_ = false;
    bool was_pending_ = false;
};

}  // namespace hawser::base
