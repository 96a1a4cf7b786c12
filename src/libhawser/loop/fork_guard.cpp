#include "libhawser/loop/fork_guard.hpp"

#include <pthread.h>

#include "common/base/threads/leave_to_parent.hpp"

namespace hawser::detail {

ForkGuard::ForkGuard() {
    [[maybe_unused]] static const int counting = ::pthread_atfork(nullptr, nullptr, [] { ++forks_so_far; });
    generation_ = forks_so_far.load(std::memory_order_relaxed);
}

bool ForkGuard::may_destroy(const void* object) const noexcept {
    if (object != nullptr && inherited()) {
        base::leave_to_parent(object);
        return false;
    }
    return object != nullptr;
}

}  // namespace hawser::detail
