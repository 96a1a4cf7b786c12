// A queue that allocates only when it is fuller than ever before.
#pragma once

#include <bit>
#include <utility>
#include <vector>

namespace hawser::detail {

template <class T>
class RingBuffer {
public:
    [[nodiscard]] bool empty() const { return size_ == 0; }
    [[nodiscard]] size_t size() const { return size_; }
    [[nodiscard]] bool full() const { return size_ == slots_.size(); }
    T& operator[](size_t index) { return slots_[(head_ + index) & (slots_.size() - 1)]; }

    // After this, one push can't throw.
    void make_room() { reserve(size_ + 1); }

    void reserve(size_t count) {
        if (count <= slots_.size()) {
            return;
        }
        std::vector<T> larger(std::bit_ceil(count));
        for (size_t i = 0; i < size_; ++i) {
            larger[i] = std::move((*this)[i]);
        }
        slots_ = std::move(larger);
        head_ = 0;
    }

    T& push(T value) {
        make_room();
        return (*this)[size_++] = std::move(value);
    }

    T pop() {
        T first = std::move((*this)[0]);
        ++head_;
        --size_;
        return first;
    }

private:
    std::vector<T> slots_;  // a power of two of them
    size_t head_ = 0;
    size_t size_ = 0;
};

}  // namespace hawser::detail
