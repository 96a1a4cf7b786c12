// Counts the events that a program has acknowledged, so that their owner can wait for the rest.
#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace hawser::base {

class EventCount {
public:
    static constexpr unsigned max_kinds = 24;
    using KindName = const char* (*)(unsigned kind);

    // The kernel keeps the count that matters. This only lets a slow wait say what it waits for.
    void handed_out(unsigned kind);

    // The owner may be freed as soon as this is called: touch nothing of it afterwards.
    void acknowledge(unsigned kind);

    // Returns when `reported` events have been acknowledged since creation. After a second it
    // logs that `caller` is waiting, and for which events.
    void wait_for(uint32_t reported, const char* caller, KindName name);

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    uint32_t acknowledged_ = 0;                      // guarded by mutex_; wraps as the kernel's does
    std::array<uint32_t, max_kinds> outstanding_{};  // guarded by mutex_
};

}  // namespace hawser::base
