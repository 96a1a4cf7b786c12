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
    };

    [[nodiscard]] Entry* earliest() const { return root_; }
    [[nodiscard]] bool contains(const Entry& entry) const {
        return entry.before != nullptr || root_ == &entry;
    }
    void insert(Entry& entry);
    void remove(Entry& entry);  // harmless if it is not there

private:
    Entry* root_ = nullptr;
};

}  // namespace hawser::detail
