// A queue of fixed capacity, so that using it never allocates.
#pragma once

#include <cstddef>
#include <vector>

namespace hawser::detail {

template <class T>
class Fifo {
public:
    void reset(size_t capacity) {
        slots_ = std::vector<T>(capacity);
        first_ = size_ = 0;
    }

    [[nodiscard]] bool empty() const { return size_ == 0; }
    [[nodiscard]] size_t size() const { return size_; }
    [[nodiscard]] size_t room() const { return slots_.size() - size_; }

    T& operator[](size_t index) { return slots_[wrap(first_ + index)]; }
    T& front() { return slots_[first_]; }
    T& back() { return (*this)[size_ - 1]; }

    void push(const T& value) { (*this)[size_++] = value; }

    T pop() {
        const T value = front();
        first_ = wrap(first_ + 1);
        --size_;
        return value;
    }

private:
    [[nodiscard]] size_t wrap(size_t index) const {
        return index < slots_.size() ? index : index - slots_.size();
    }

    std::vector<T> slots_;
    size_t first_ = 0;
    size_t size_ = 0;
};

}  // namespace hawser::detail
