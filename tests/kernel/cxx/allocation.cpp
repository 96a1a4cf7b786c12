#include "kernel/cxx/allocation.hpp"

#include <cstdlib>
#include <new>

namespace {

thread_local long allocation_count = 0;
thread_local long failing_allocation = 0;

}  // namespace

long hawser::test::allocations_so_far() {
    return allocation_count;
}

bool hawser::test::fail_allocation(long nth) {
    const bool reached = failing_allocation != 0 && allocation_count >= failing_allocation;
    failing_allocation = nth != 0 ? allocation_count + nth : 0;
    return reached;
}

void* operator new(std::size_t size, const std::nothrow_t& /*unused*/) noexcept {
    return ++allocation_count != failing_allocation ? std::malloc(size) : nullptr;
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
