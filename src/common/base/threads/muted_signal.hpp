// While it lives, whichever one of these signals a system call of this thread raises is dropped. One that was
// pending stays so. It leaves errno alone, and does not act on cancellation.
#pragma once

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <initializer_list>

namespace hawser::base {

class MutedSignal {
public:
    MutedSignal(std::initializer_list<int> numbers) {
        for (const int number : numbers) {
            ::sigaddset(&to_drop_, number);
        }
        sigset_t blocked;
        ::pthread_sigmask(SIG_BLOCK, &to_drop_, &blocked);
        for (const int number : numbers) {
            if (::sigismember(&blocked, number) != 1) {
                ::sigaddset(&to_unblock_, number);
            } else if (is_pending(number)) {
                ::sigdelset(&to_drop_, number);
            }
        }
    }

    ~MutedSignal() {
        const int error = errno;
        const timespec no_time{};
        ::syscall(SYS_rt_sigtimedwait, &to_drop_, nullptr, &no_time, _NSIG / 8);
        errno = error;
        // Not the old mask as a whole: the preload may have blocked a signal meanwhile, to defer it.
        ::pthread_sigmask(SIG_UNBLOCK, &to_unblock_, nullptr);
    }

    MutedSignal(const MutedSignal&) = delete;
    MutedSignal& operator=(const MutedSignal&) = delete;

private:
    static bool is_pending(int number) {
        sigset_t pending;
        return ::sigpending(&pending) == 0 && ::sigismember(&pending, number) == 1;
    }

    sigset_t to_drop_{};
    sigset_t to_unblock_{};
};

}  // namespace hawser::base
