// An id or a socket belongs to the network namespace of the thread that creates it.
#pragma once

#include <sched.h>
#include <sys/stat.h>

#include <condition_variable>
#include <mutex>
#include <optional>

#include "common/base/c_edge.hpp"
#include "common/base/threads/quiet_thread.hpp"

namespace hawser::base {

inline constexpr const char* own_network_namespace = "/proc/thread-self/ns/net";

// Whether this thread is in the namespace that the descriptor names. Nothing if there is no /proc.
inline std::optional<bool> is_in_network_namespace(int namespace_fd) {
    struct stat own{};
    struct stat named{};
    if (::stat(own_network_namespace, &own) != 0 || ::fstat(namespace_fd, &named) != 0) {
        return std::nullopt;
    }
    return own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

// Runs a body that returns a Result in that namespace. If this thread is in another, it waits for a new
// one to do the work, since it might not be allowed back. That needs CAP_SYS_ADMIN, or gives EPERM.
template <class Body>
std::invoke_result_t<Body> in_network_namespace(int namespace_fd, Body&& body) {
    using Outcome = std::invoke_result_t<Body>;
    const std::optional<bool> there = is_in_network_namespace(namespace_fd);
    if (there.value_or(false)) {
        return body();
    }
    const CancelShield shield;
    std::mutex mutex;
    std::condition_variable finished;
    std::optional<Outcome> outcome;
    bool entered = false;
    const Status started = start_quiet_thread([&] {
        entered = ::setns(namespace_fd, CLONE_NEWNET) == 0;
        Outcome done = entered ? guarded(body) : Outcome{last_errno()};
        const std::lock_guard lock{mutex};
        outcome.emplace(std::move(done));
        finished.notify_one();
    });
    if (started) {
        std::unique_lock lock{mutex};
        finished.wait(lock, [&] { return outcome.has_value(); });
    }
    if (!entered && !there) {
        return body();  // a process that can't enter a namespace is unlikely to have left one
    }
    if (!outcome) {
        return Errno{ENOBUFS};  // a socket's user would take EAGAIN for "not yet"
    }
    return *std::move(outcome);
}

}  // namespace hawser::base
