#include "faults/failing_allocator.hpp"

#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>

#include "faults/injector.hpp"
#include "support/sanitizer.hpp"

namespace hawser::test {
namespace {

std::atomic<long> blocks{0};

struct CodeRange {
    uintptr_t start, end;
};
std::array<CodeRange, 16> our_code{};

[[maybe_unused]] bool allocation_should_fail(const void* caller) {
    const auto at = reinterpret_cast<uintptr_t>(caller);
    return std::any_of(our_code.begin(), our_code.end(),
                       [&](CodeRange code) { return at >= code.start && at < code.end; }) &&
           call_should_fail("an allocation", ENOMEM);
}

}  // namespace

void find_our_code() {
    dl_iterate_phdr(
        [](dl_phdr_info* library, size_t, void*) {
            static size_t found = 0;
            // libhawser's operator new is in libstdc++.
            for (const char* name : {"librdmacm", "libhawser", "libibcm", "libstdc++"}) {
                for (int index = 0;
                     index < library->dlpi_phnum && strstr(library->dlpi_name, name) != nullptr; ++index) {
                    const auto& segment = library->dlpi_phdr[index];
                    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0) {
                        const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
                        our_code.at(found++) = {start, start + segment.p_memsz};
                    }
                }
            }
            return 0;
        },
        nullptr);
}

long live_blocks() {
    return blocks;
}

}  // namespace hawser::test

#if !TEST_IS_SANITIZED
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void __libc_free(void* block);

static void* counted(void* block) {
    hawser::test::blocks += block != nullptr ? 1 : 0;
    return block;
}

void* malloc(size_t size) {
    return hawser::test::allocation_should_fail(__builtin_return_address(0)) ? nullptr
                                                                             : counted(__libc_malloc(size));
}

void* calloc(size_t count, size_t size) {
    return counted(__libc_calloc(count, size));
}

void* realloc(void* block, size_t size) {
    return block == nullptr ? counted(__libc_malloc(size)) : __libc_realloc(block, size);
}

void* aligned_alloc(size_t alignment, size_t size) {
    return counted(__libc_memalign(alignment, size));
}

int posix_memalign(void** block, size_t alignment, size_t size) {
    *block = counted(__libc_memalign(alignment, size));
    return *block != nullptr ? 0 : ENOMEM;
}

void free(void* block) {
    hawser::test::blocks -= block != nullptr ? 1 : 0;
    __libc_free(block);
}
}
#elif defined(__SANITIZE_ADDRESS__)
// The sanitizer's malloc must stay, so here the failures come from operator new.
void* operator new(size_t size, const std::nothrow_t&) noexcept {
    return hawser::test::call_should_fail("an allocation", ENOMEM) ? nullptr : malloc(size);
}

void* operator new(size_t size) {
    void* const block = operator new(size, std::nothrow);
    return block != nullptr ? block : throw std::bad_alloc{};
}

void operator delete(void* block) noexcept {
    free(block);
}

void operator delete(void* block, size_t) noexcept {
    free(block);
}

void operator delete(void* block, const std::nothrow_t&) noexcept {
    free(block);
}
#endif
