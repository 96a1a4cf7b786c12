// The one lock over the preload's records. Sends and receives on a connection never take it.
#pragma once

#include <csignal>

#include "base/cancellation.hpp"

namespace hawser::preload {

// Blocks signals too, so a handler that closes a socket never finds its own thread holding it.
// Nothing may wait for a peer while it is held.
class Lock {
public:
    Lock();
    ~Lock();  // keeps errno
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;

private:
    base::CancelShield shield_;
    sigset_t signals_outside_{};
};

// Closing a connection can wait for its peer, so that is done once the lock is released.
void close_after_unlock(int rsocket);

// The child of vfork shares our memory but not our descriptors, and must leave the records alone.
void adopt_records();
bool owns_records();

}  // namespace hawser::preload
