#include "libhawser/loop/timer_heap.hpp"

#include <utility>

namespace hawser::detail {
namespace {

using HeapEntry = TimerHeap::Entry;

// Joins two heaps; either may be empty.
HeapEntry* meld(HeapEntry* first, HeapEntry* second) {
    if (first == nullptr || second == nullptr) {
        return first != nullptr ? first : second;
    }
    if (second->when < first->when) {
        std::swap(first, second);
    }
    second->before = first;
    second->sibling = std::exchange(first->child, second);
    if (second->sibling != nullptr) {
        second->sibling->before = second;
    }
    return first;
}

HeapEntry* take_first(HeapEntry*& siblings) {
    HeapEntry* first = siblings;
    if (first != nullptr) {
        siblings = std::exchange(first->sibling, nullptr);
        first->before = nullptr;
    }
    return first;
}

// In pairs from the left, then all from the right: this is what keeps removal logarithmic.
HeapEntry* meld_siblings(HeapEntry* siblings) {
    HeapEntry* pairs = nullptr;
    while (HeapEntry* first = take_first(siblings)) {
        HeapEntry* pair = meld(first, take_first(siblings));
        pair->sibling = std::exchange(pairs, pair);
    }
    HeapEntry* root = nullptr;
    while (HeapEntry* pair = take_first(pairs)) {
        root = meld(root, pair);
    }
    return root;
}

}  // namespace

void TimerHeap::insert(Entry& entry) {
    entry.in_heap = true;
    root_ = meld(root_, &entry);
}

void TimerHeap::remove(Entry& entry) {
    entry.in_heap = false;
    if (&entry == root_) {
        root_ = nullptr;
    } else {
        (entry.before->child == &entry ? entry.before->child : entry.before->sibling) = entry.sibling;
        if (entry.sibling != nullptr) {
            entry.sibling->before = entry.before;
        }
        entry.before = entry.sibling = nullptr;
    }
    if (entry.child != nullptr) {
        root_ = meld(root_, meld_siblings(std::exchange(entry.child, nullptr)));
    }
}

}  // namespace hawser::detail
