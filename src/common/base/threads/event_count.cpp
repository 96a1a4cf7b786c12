#include "common/base/threads/event_count.hpp"

#include <algorithm>
#include <chrono>

#include "common/base/log.hpp"

namespace hawser::base {

void EventCount::handed_out(unsigned kind) {
    const std::lock_guard lock{mutex_};
    ++outstanding_[std::min(kind, max_kinds - 1)];
}

void EventCount::acknowledge(unsigned kind) {
    const std::lock_guard lock{mutex_};
    uint32_t& outstanding = outstanding_[std::min(kind, max_kinds - 1)];
    outstanding -= outstanding > 0 ? 1 : 0;
    ++acknowledged_;
    changed_.notify_all();  // under the lock, since the waiter frees this object
}

void EventCount::wait_for(uint32_t reported, const char* caller, KindName name) {
    std::unique_lock lock{mutex_};
    const auto settled = [&] { return static_cast<int32_t>(acknowledged_ - reported) >= 0; };
    if (settled() || changed_.wait_for(lock, std::chrono::seconds{1}, settled)) {
        return;
    }
    for (unsigned kind = 0; kind < max_kinds; ++kind) {
        if (outstanding_[kind] > 0) {
            HAWSER_LOG(error, "%s has waited a second for the program to acknowledge %u %s event(s)", caller,
                       outstanding_[kind], name(kind));
        }
    }
    changed_.wait(lock, settled);
}

}  // namespace hawser::base
