#include "preload/signals.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <functional>
#include <utility>

#include "preload/libc.hpp"

namespace hawser::preload {
namespace {

using Handler = void (*)(int, siginfo_t*, void*);

struct Installed {
    std::atomic<void*> handler{nullptr};
    std::atomic<int> flags{0};
};

constinit std::array<Installed, NSIG> installed;

// These would only come again, or end the process, if their handler did not run at once.
bool is_fault(int number) {
    return number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL ||
           number == SIGTRAP || number == SIGSYS || number == SIGABRT;
}

void front_handler(int number, siginfo_t* info, void* context);

void defer(int number, siginfo_t* info, ucontext_t& context) {
    const int saved = errno;
    sigset_t only;
    ::sigemptyset(&only);
    ::sigaddset(&only, number);
    ::pthread_sigmask(SIG_BLOCK, &only, nullptr);  // under SA_NODEFER it is not yet
    if (struct sigaction action{};
        (installed[number].flags & SA_RESETHAND) != 0 && libc::sigaction(number, nullptr, &action) == 0) {
        action.sa_sigaction = front_handler;
        libc::sigaction(number, &action, nullptr);
    }
    ::sigaddset(&context.uc_sigmask, number);
    // Another signal's deferral may interrupt this one's.
    const auto bit = static_cast<unsigned>(number - 1);
    std::atomic_ref{thread_signals.deferred.__val[bit / LONG_WIDTH]}.fetch_or(1UL << (bit % LONG_WIDTH));
    thread_signals.any_deferred = true;
    libc::syscall(SYS_rt_tgsigqueueinfo, ::getpid(), ::gettid(), number, info);
    errno = saved;
}

void front_handler(int number, siginfo_t* info, void* context) {
    if (thread_signals.depth > 0 && !is_fault(number)) {
        defer(number, info, *static_cast<ucontext_t*>(context));
        return;
    }
    // We may have interrupted the end of a Deferral. If this handler unblocks its signals, they must stay so.
    for (int other = 1; thread_signals.depth == 0 && thread_signals.any_deferred && other < NSIG; ++other) {
        if (::sigismember(&thread_signals.deferred, other) == 1) {
            ::sigdelset(&static_cast<ucontext_t*>(context)->uc_sigmask, other);
        }
    }
    const int flags = installed[number].flags;
    void* const handler = installed[number].handler;
    ++thread_signals.handled;
    thread_signals.interrupting += (flags & SA_RESTART) == 0 ? 1 : 0;
    const void* const outer_frame = thread_signals.handler_frame;
    thread_signals.handler_frame = __builtin_frame_address(0);
    if ((flags & SA_SIGINFO) != 0) {
        reinterpret_cast<Handler>(handler)(number, info, context);
    } else {
        reinterpret_cast<sighandler_t>(handler)(number);
    }
    thread_signals.handler_frame = outer_frame;
}

bool is_ours(sighandler_t handler) {
    return reinterpret_cast<void*>(handler) == reinterpret_cast<void*>(&front_handler);
}

}  // namespace

void deliver_deferred_signals() {
    const sigset_t deferred = thread_signals.deferred;
    thread_signals.deferred = {};
    thread_signals.any_deferred = false;
    const int saved = errno;
    ::pthread_sigmask(SIG_UNBLOCK, &deferred, nullptr);
    errno = saved;
}

bool leave_deferred_signals_blocked() {
    thread_signals.deferred = {};
    return std::exchange(thread_signals.any_deferred, false);
}

bool may_be_in_handler() {
    if (std::greater<const void*>{}(__builtin_frame_address(0), thread_signals.handler_frame)) {
        thread_signals.handler_frame = nullptr;
    }
    return thread_signals.handler_frame != nullptr;
}

// The table changes only for a real handler: the child of vfork shares it, and resets handlers to the
// default.
int set_signal_action(int number, const struct sigaction* action, struct sigaction* old) {
    if (number <= 0 || number >= NSIG) {
        return libc::sigaction(number, action, old);
    }
    const Deferral deferral;
    void* const old_handler = installed[number].handler;
    const int old_flags = installed[number].flags;
    struct sigaction fronted{};
    if (action != nullptr && action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
        !is_ours(action->sa_handler)) {
        installed[number].flags = action->sa_flags;
        installed[number].handler = reinterpret_cast<void*>(action->sa_handler);
        fronted = *action;
        fronted.sa_sigaction = front_handler;
        fronted.sa_flags |= SA_SIGINFO;
        action = &fronted;
    }
    const int result = libc::sigaction(number, action, old);
    if (result == 0 && old != nullptr && is_ours(old->sa_handler)) {
        old->sa_handler = reinterpret_cast<sighandler_t>(old_handler);
        old->sa_flags = (old->sa_flags & ~SA_SIGINFO) | (old_flags & SA_SIGINFO);
    }
    return result;
}

sighandler_t adopt_signal_handler(int number, sighandler_t old, sighandler_t handler) {
    old = is_ours(old) ? reinterpret_cast<sighandler_t>(installed[number].handler.load()) : old;
    if (old != SIG_ERR && handler != SIG_DFL && handler != SIG_IGN) {
        reinstall_signal_handler(number);
    }
    return old;
}

void reinstall_signal_handler(int number) {
    if (struct sigaction now{}; set_signal_action(number, nullptr, &now) == 0) {
        set_signal_action(number, &now, nullptr);
    }
}

}  // namespace hawser::preload
