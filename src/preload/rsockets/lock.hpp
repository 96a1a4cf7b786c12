// The one lock over the preload's records. Sends and receives on a connection never take it.
#pragma once

#include "common/base/threads/cancellation.hpp"
#include "preload/signals.hpp"

namespace hawser::preload::rsockets {

// Nothing may wait for a peer while it is held.
class Lock {
public:
    Lock();
    ~Lock() noexcept(false);  // keeps errno
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;

private:
    Deferral deferral_;
    base::CancelShield shield_;
};

// Closing a connection can wait for its peer, so that is done once the lock is released.
void close_after_unlock(int rsocket);

// The child of vfork shares our memory but not our descriptors, and must leave the records alone.
void adopt_records();
bool owns_records();

}  // namespace hawser::preload::rsockets
