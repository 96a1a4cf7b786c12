// A library's own thread: it takes none of the program's signals, and nobody waits for it.
#pragma once

#include <pthread.h>

#include <csignal>
#include <memory>
#include <new>
#include <utility>

#include "common/base/result.hpp"

namespace hawser::base {

// `body` is destroyed on the new thread, or on this one if that can't start.
template <class Body>
Status start_quiet_thread(Body body) {
    std::unique_ptr<Body> handed{new (std::nothrow) Body{std::move(body)}};
    if (!handed) {
        return Errno{ENOMEM};
    }
    const auto run = [](void* argument) -> void* {
        const std::unique_ptr<Body> owned{static_cast<Body*>(argument)};
        (*owned)();
        return nullptr;
    };
    sigset_t all;
    sigset_t before;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread{};
    const int error = ::pthread_create(&thread, nullptr, run, handed.get());
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (error != 0) {
        return Errno{error};
    }
    [[maybe_unused]] const Body* const now_the_threads = handed.release();
    ::pthread_detach(thread);
    return {};
}

}  // namespace hawser::base
