// Keeps the program's signal handlers out of the preload's own work, at no cost in system calls.
//
// Every handler is installed behind one of ours. If a signal finds its thread in a Deferral, ours blocks it
// and queues it again, and the kernel delivers it anew when the Deferral ends. So a handler never finds one
// of our locks held by its own thread, and may make any call or longjmp away.
#pragma once

#include <atomic>
#include <csignal>

namespace hawser::preload {

struct ThreadSignals {
    unsigned depth = 0;  // of Deferrals
    bool any_deferred = false;
    sigset_t deferred{};
    unsigned handled = 0;       // handlers that have run
    unsigned interrupting = 0;  // those of them that lack SA_RESTART
    const void* handler_frame = nullptr;
};

[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadSignals thread_signals;

void deliver_deferred_signals();

// For a caller that has blocked all signals, and will unblock them itself. False if none was deferred.
bool leave_deferred_signals_blocked();

// Declare it before anything else that needs clean-up, since its end may run a handler that never returns.
class Deferral {
public:
    Deferral() {
        ++thread_signals.depth;
        std::atomic_signal_fence(std::memory_order_seq_cst);
    }
    ~Deferral() noexcept(false) {
        std::atomic_signal_fence(std::memory_order_seq_cst);
        const unsigned left = --thread_signals.depth;
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (left == 0 && thread_signals.any_deferred) [[unlikely]] {
            deliver_deferred_signals();
        }
    }
    Deferral(const Deferral&) = delete;
    Deferral& operator=(const Deferral&) = delete;
};

// Tells a call that waits in many steps whether a signal has ended it, by the kernel's rules.
class SignalsSeen {
public:
    [[nodiscard]] bool any() const { return thread_signals.handled != handled_; }
    [[nodiscard]] bool any_without_restart() const { return thread_signals.interrupting != interrupting_; }

private:
    unsigned handled_ = thread_signals.handled;
    unsigned interrupting_ = thread_signals.interrupting;
};

// Never false in a handler. After a longjmp out of one it may be true until the stack is shallower again.
bool may_be_in_handler();

// sigaction, with our handler in front of the program's.
int set_signal_action(int number, const struct sigaction* action, struct sigaction* old);

// For after a libc call that installed `handler` by itself, and returned `old`. Gives the program's own
// handler in place of ours.
sighandler_t adopt_signal_handler(int number, sighandler_t old, sighandler_t handler);
void reinstall_signal_handler(int number);

}  // namespace hawser::preload
