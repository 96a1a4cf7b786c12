// An array for the length of one call. It avoids the heap, which a signal handler may not use.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstddef>
#include <span>
#include <type_traits>

namespace hawser::preload {

template <class T>
class Scratch {
    static_assert(std::is_trivially_destructible_v<T>);

public:
    // The elements are not initialised.
    explicit Scratch(size_t count) : count_(count) {
        if (count * sizeof(T) <= sizeof small_) {
            return;
        }
        large_ = spare_.exchange(nullptr);
        if (large_ == nullptr || large_->size < sizeof(Block) + (count * sizeof(T))) {
            unmap(large_);
            const size_t size = sizeof(Block) + (2 * count * sizeof(T));
            void* mapped = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            large_ = mapped != MAP_FAILED ? new (mapped) Block{size} : nullptr;
        }
    }
    ~Scratch() {
        if (large_ != nullptr) {
            unmap(spare_.exchange(large_));
        }
    }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;

    explicit operator bool() const { return large_ != nullptr || count_ * sizeof(T) <= sizeof small_; }
    std::span<T> all() {
        return {reinterpret_cast<T*>(large_ != nullptr ? static_cast<void*>(large_ + 1) : small_), count_};
    }

private:
    struct alignas(std::max_align_t) Block {
        size_t size;
    };

    static void unmap(Block* block) {
        if (block != nullptr) {
            ::munmap(block, block->size);
        }
    }

    static inline std::atomic<Block*> spare_{nullptr};  // saves a loop of large polls two system calls each

    size_t count_;
    Block* large_ = nullptr;
    alignas(std::max_align_t) std::byte small_[512];
};

}  // namespace hawser::preload
