// A call that waits in many steps would miss a signal whose handler runs between two sleeps. So it
// blocks signals, and lets them in only by sleeping with mask().
#pragma once

#include <pthread.h>

#include <csignal>
#include <optional>

namespace hawser::base {

class SignalHold {
public:
    SignalHold() = default;
    ~SignalHold() { release(); }
    SignalHold(const SignalHold&) = delete;
    SignalHold& operator=(const SignalHold&) = delete;

    // The first call starts the hold. Later ones say whether any signal is pending.
    [[nodiscard]] bool caught() {
        sigset_t signals{};
        if (before_) {
            return ::sigpending(&signals) == 0 && ::sigisemptyset(&signals) == 0;
        }
        ::sigfillset(&signals);
        for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
            ::sigdelset(&signals, fault);  // a fault that is blocked kills the process
        }
        ::pthread_sigmask(SIG_BLOCK, &signals, &before_.emplace());
        return false;
    }

    // The thread's own mask, or null if nothing is held.
    [[nodiscard]] const sigset_t* mask() const { return before_ ? &*before_ : nullptr; }

    void release() {
        if (before_) {
            ::pthread_sigmask(SIG_SETMASK, &*before_, nullptr);
            before_.reset();
        }
    }

private:
    std::optional<sigset_t> before_;
};

}  // namespace hawser::base
