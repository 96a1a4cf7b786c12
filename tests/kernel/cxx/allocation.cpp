#include "kernel/cxx/allocation.hpp"

#include <cstdlib>
#include <new>

namespace {

thread_local long allocation_count = 0;

}  // namespace

long hawser::test::allocations_so_far() {
    return allocation_count;
}

void* operator new(std::size_t size, const std::nothrow_t& /*unused*/) noexcept {
    ++allocation_count;
    return std::malloc(size);
}

void* operator new(std::size_t size) {
    void* memory = operator new(size, std::nothrow);
    return memory != nullptr ? memory : throw std::bad_alloc{};
}

void operator delete(void* memory) noexcept {
    std::free(memory);
}

void operator delete(void* memory, std::size_t /*size*/) noexcept {
    std::free(memory);
}
