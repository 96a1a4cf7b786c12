#include "librdmacm/cm/forks.hpp"

#include <pthread.h>

#include <array>
#include <atomic>
#include <mutex>

#include "common/base/threads/futex_mutex.hpp"

namespace hawser::cm {
namespace {

// The handlers are registered twice, and the first to run in a fork does the work. That is normally the one
// from first use, so that our locks are taken before those of the libraries that we call. But a fork that has
// begun skips what is registered later, and then the one from load time stands in.
enum class Registration { at_load, at_first_use };

constinit base::FutexMutex fork_mutex;  // held across a fork; guards all below
constinit std::atomic<pthread_t> forking_thread{};
constinit Registration acting = Registration::at_load;
constinit std::array<ForkHandlers, 2> layers{};
constinit std::array<ForkHandlers, 2> begun{};  // the layers when this fork took the lock
constinit ForkHandlers preload_handlers{};
constinit std::atomic<const ForkHandlers*> preload{nullptr};  // null, and then preload_handlers for good
constinit const ForkHandlers* begun_preload = nullptr;

// Another library's fork handler may make the first call.
std::unique_lock<base::FutexMutex> lock_unless_forking() {
    return forking_thread == pthread_self() ? std::unique_lock<base::FutexMutex>{}
                                            : std::unique_lock{fork_mutex};
}

// The preload's handlers run outside our lock, since they may run the program's signal handlers.
void lock_after_preload() {
    const ForkHandlers* const known = preload;
    if (known != nullptr) {
        known->before();
    }
    fork_mutex.lock();
    if (preload != known) {
        fork_mutex.unlock();
        preload_handlers.before();
        fork_mutex.lock();
    }
    begun_preload = preload;
}

template <Registration which>
void before_fork() {
    if (forking_thread == pthread_self()) {
        return;
    }
    lock_after_preload();
    forking_thread = pthread_self();
    acting = which;
    begun = layers;
    for (auto layer = begun.rbegin(); layer != begun.rend(); ++layer) {
        if (layer->before != nullptr) {
            layer->before();
        }
    }
}

template <Registration which, void (*ForkHandlers::*handler)()>
void after_fork() {
    if (forking_thread != pthread_self() || acting != which) {
        return;
    }
    for (const ForkHandlers& layer : begun) {
        if (layer.*handler != nullptr) {
            (layer.*handler)();
        }
    }
    const ForkHandlers* const outer = begun_preload;
    forking_thread = pthread_t{};
    fork_mutex.unlock();
    if (outer != nullptr) {
        (outer->*handler)();
    }
}

// If either of the two fails, the other does the work.
template <Registration which>
void register_handlers() {
    pthread_atfork(before_fork<which>, after_fork<which, &ForkHandlers::in_parent>,
                   after_fork<which, &ForkHandlers::in_child>);
}

[[gnu::constructor]] void register_at_load() {
    register_handlers<Registration::at_load>();
}

}  // namespace

void watch_forks(ForkLayer layer, ForkHandlers handlers) noexcept {
    if (layer == ForkLayer::devices) {
        register_handlers<Registration::at_first_use>();
    }
    const auto lock = lock_unless_forking();
    layers[static_cast<size_t>(layer)] = handlers;
}

void watch_forks_for_preload(ForkHandlers handlers) noexcept {
    const auto lock = lock_unless_forking();
    if (preload == nullptr) {  // a child repeats a first use that its fork interrupted
        preload_handlers = handlers;
        preload = &preload_handlers;
    }
}

}  // namespace hawser::cm
