// Whether other processes hold a socket too. The kernel doesn't tell, so processes that descend from one
// another count themselves in shared memory. Doubt always counts as "they do": a holder that is killed is
// never subtracted. Nothing here allocates from the heap.
#pragma once

#include <cstdint>

namespace hawser::preload {

class Holders {
public:
    // Before a fork. Calls must not overlap within a process.
    void add_child();
    // This process has closed the socket, or is about to lose it.
    void leave();
    // The exec that would have closed it has failed.
    void come_back();
    // It has gone where we can't count.
    void lose_track();

    [[nodiscard]] bool is_only_this_process() const;

private:
    uint64_t ticket_ = 0;  // 0 until the first fork
    bool lost_ = false;
};

}  // namespace hawser::preload
