// The calls that install signal handlers.
#include "preload/signals.hpp"
#include "preload/libc.hpp"

namespace hawser::preload {

HAWSER_INTERPOSE(int, sigaction, int number, const struct sigaction* action, struct sigaction* old) {
    return set_signal_action(number, action, old);
}

#define HAWSER_INSTALLS_HANDLER(name)                                     \
    HAWSER_WRAP(sighandler_t, name, (int number, sighandler_t handler), { \
        const sighandler_t old = next(number, handler);                   \
        return adopt_signal_handler(number, old, handler);                \
    })

HAWSER_INSTALLS_HANDLER(signal)
HAWSER_INSTALLS_HANDLER(bsd_signal)
HAWSER_INSTALLS_HANDLER(ssignal)
HAWSER_INSTALLS_HANDLER(sysv_signal)
HAWSER_INSTALLS_HANDLER(__sysv_signal)
HAWSER_INSTALLS_HANDLER(sigset)

HAWSER_WRAP(int, siginterrupt, (int number, int interrupts), {
    const int result = next(number, interrupts);
    if (result == 0) {
        reinstall_signal_handler(number);
    }
    return result;
})

}  // namespace hawser::preload
