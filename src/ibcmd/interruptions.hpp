// Cuts short any sleep of the main thread in the kernel, for as long as this object lives.
//
// No call on a client's socket should sleep. But the kernel closes descriptors that a client sent in
// the thread that discards them, and closing a socket with SO_LINGER waits until a signal comes.
#pragma once

#include <sys/time.h>

#include <csignal>

#include "ibcmd/quotas.hpp"

namespace hawser::ibcmd {

class Interruptions {
public:
    // Once, before the first object is made.
    static void prepare() {
        struct sigaction action{};
        action.sa_handler = [](int) {};
        action.sa_flags = SA_RESTART;
        ::sigaction(SIGALRM, &action, nullptr);
        sigset_t alarm;
        sigemptyset(&alarm);
        sigaddset(&alarm, SIGALRM);
        ::pthread_sigmask(SIG_UNBLOCK, &alarm, nullptr);
    }

    Interruptions() { tick_every({0, static_cast<suseconds_t>(longest_stall.count())}); }
    ~Interruptions() { tick_every({}); }
    Interruptions(const Interruptions&) = delete;
    Interruptions& operator=(const Interruptions&) = delete;

private:
    static void tick_every(timeval period) {
        const itimerval timer{period, period};
        ::setitimer(ITIMER_REAL, &timer, nullptr);
    }
};

}  // namespace hawser::ibcmd
