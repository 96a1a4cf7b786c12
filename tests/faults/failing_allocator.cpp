#include "faults/failing_allocator.hpp"

#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>
#include <span>

#include "faults/injector.hpp"
#include "support/sanitizer.hpp"

namespace hawser::test {
namespace {

std::atomic<long> blocks{0};

struct CodeRange {
    uintptr_t start, end;
};
using Code = std::array<CodeRange, 16>;

Code code_of(std::initializer_list<const char*> names) {
    struct Search {
        std::initializer_list<const char*> names;
        Code code{};
        size_t found = 0;
    } search{names};
    dl_iterate_phdr(
        [](dl_phdr_info* library, size_t, void* state) {
            auto& [wanted, code, found] = *static_cast<Search*>(state);
            for (const char* name : wanted) {
                for (const auto& segment : std::span{library->dlpi_phdr, library->dlpi_phnum}) {
                    if (strstr(library->dlpi_name, name) != nullptr && segment.p_type == PT_LOAD &&
                        (segment.p_flags & PF_X) != 0) {
                        const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
                        code.at(found++) = {start, start + segment.p_memsz};
                    }
                }
            }
            return 0;
        },
        &search);
    return search.code;
}

// libhawser's operator new is in libstdc++.
const Code our_code = code_of({"librdmacm", "libhawser", "libibcm", "libstdc++"});
const Code loader_code = code_of({"ld-linux"});

// The loader keeps a block with each thread stack that the C library caches. Those are not counted.
[[maybe_unused]] std::array<std::atomic<void*>, 64> loader_blocks{};

[[maybe_unused]] bool replace_loader_block(void* old_block, void* new_block) {
    return std::ranges::any_of(loader_blocks, [&](std::atomic<void*>& slot) {
        void* expected = old_block;
        return slot == old_block && slot.compare_exchange_strong(expected, new_block);
    });
}

[[maybe_unused]] bool is_in(const Code& code, const void* caller) {
    const auto at = reinterpret_cast<uintptr_t>(caller);
    return std::ranges::any_of(code, [&](CodeRange range) { return at >= range.start && at < range.end; });
}

}  // namespace

long live_blocks() {
    return blocks;
}

}  // namespace hawser::test

using namespace hawser::test;

#if !TEST_IS_SANITIZED
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void __libc_free(void* block);

static void* counted(void* block) {
    blocks += block != nullptr ? 1 : 0;
    return block;
}

void* malloc(size_t size) {
    const bool fails =
        is_in(our_code, __builtin_return_address(0)) && call_should_fail("an allocation", ENOMEM);
    return fails ? nullptr : counted(__libc_malloc(size));
}

void* calloc(size_t count, size_t size) {
    void* const block = __libc_calloc(count, size);
    return is_in(loader_code, __builtin_return_address(0)) && replace_loader_block(nullptr, block)
               ? block
               : counted(block);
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
    blocks -= block != nullptr && !replace_loader_block(block, nullptr) ? 1 : 0;
    __libc_free(block);
}
}
#elif defined(__SANITIZE_ADDRESS__)
// The sanitizer's malloc must stay, so here the failures come from operator new.
void* operator new(size_t size, const std::nothrow_t&) noexcept {
    return call_should_fail("an allocation", ENOMEM) ? nullptr : malloc(size);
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
