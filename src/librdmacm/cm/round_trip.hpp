// An id's address goes into the kernel on one thread and comes back, in an event, on another. That
// orders the two, but only these calls tell the memory model and ThreadSanitizer so.
#pragma once

#include <atomic>

namespace hawser::cm::round_trip {

inline std::atomic<unsigned> departures = 0;

inline void depart() {
    departures.fetch_add(1, std::memory_order_release);
}

inline void arrive() {
    static_cast<void>(departures.load(std::memory_order_acquire));
}

}  // namespace hawser::cm::round_trip
