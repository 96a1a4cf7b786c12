// Runs the fork handlers of the library's layers, which hold their locks across a fork.
#pragma once

namespace hawser::cm {

struct ForkHandlers {
    void (*before)() = nullptr;
    void (*in_parent)() = nullptr;
    void (*in_child)() = nullptr;
};

// A later layer is watched after an earlier one, and its locks are taken first.
enum class ForkLayer { devices, rsockets };

// Every later fork runs the handlers, and so does one that another thread has begun.
// It may wait for such a fork, so call it with no lock held.
void watch_forks(ForkLayer layer, ForkHandlers handlers) noexcept;

// The same for the preload, whose handlers run before and after those of all layers. None may be null.
void watch_forks_for_preload(ForkHandlers handlers) noexcept;

}  // namespace hawser::cm
