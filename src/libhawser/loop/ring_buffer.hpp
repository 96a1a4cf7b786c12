// A queue that allocates only when it is fuller than ever before.
#pragma once

#include <bit>
#include <memory>
#include <span>
#include <utility>

namespace hawser::detail {

template <class T>
class RingBuffer {
public:
    [[nodiscard]] bool empty() const { return head_ == tail_; }
    [[nodiscard]] size_t size() const { return tail_ - head_; }

    T& operator[](size_t index) { return slots_[(head_ + index) & mask_]; }
    const T& operator[](size_t index) const { return slots_[(head_ + index) & mask_]; }
    T& front() { return (*this)[0]; }

    // After this, one push can't throw.
    void make_room() {
        if (size() == mask_ + 1) [[unlikely]] {
            reserve(size() + 1);
        }
    }

    [[gnu::noinline]] void reserve(size_t count) {
        if (count <= mask_ + 1) {
            return;
        }
        auto larger = std::make_unique<T[]>(std::bit_ceil(count));
        for (size_t i = 0; i < size(); ++i) {
            larger[i] = std::move((*this)[i]);
        }
        slots_ = std::move(larger);
        mask_ = std::bit_ceil(count) - 1;
        tail_ -= std::exchange(head_, 0);
    }

    T& push(T value) {
        make_room();
        return slots_[tail_++ & mask_] = std::move(value);
    }

    // There must be room for them all.
    void push_reserved(std::span<const T> values) {
        T* const slots = slots_.get();
        const size_t mask = mask_;
        size_t tail = std::exchange(tail_, tail_ + values.size());
        for (const T& value : values) {
            slots[tail++ & mask] = value;
        }
    }

    T pop() { return std::move(slots_[head_++ & mask_]); }

    // Also frees the slots.
    void clear() { const RingBuffer old = std::exchange(*this, {}); }

private:
    std::unique_ptr<T[]> slots_;
    size_t mask_ = SIZE_MAX;  // one less than the number of slots, which is 0 or a power of two
    size_t head_ = 0;
    size_t tail_ = 0;
};

}  // namespace hawser::detail
