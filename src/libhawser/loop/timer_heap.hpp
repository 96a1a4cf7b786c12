// A pairing heap of moments. Its links live in its entries, so it never allocates.
#pragma once

#include "common/base/deadline.hpp"

namespace hawser::detail {

class TimerHeap {
public:
    struct Entry {
        base::Clock::time_point when;
        Entry* child = nullptr;
        Entry* sibling = nullptr;
        Entry* before = nullptr;  // the parent of a first child; otherwise the previous sibling
        bool in_heap = false;
    };

    [[nodiscard]] Entry* earliest() const { return root_; }
    void insert(Entry& entry);
    void remove(Entry& entry);

private:
    Entry* root_ = nullptr;
};

}  // namespace hawser::detail
