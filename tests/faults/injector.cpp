#include "faults/injector.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <link.h>
#include <rdma/rdma_cma_abi.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "support/guest.hpp"
#include "support/sanitizer.hpp"
#include "support/test.hpp"

namespace hawser::test {
namespace {

std::atomic<long> calls_before_failure{-1};
std::atomic<const char*> failed_call{nullptr};
std::atomic<long> live_blocks{0};
thread_local int sparing = 0;
dev_t rdma_cm_number = 0;

struct CodeRange {
    uintptr_t start, end;
};
std::array<CodeRange, 16> our_code{};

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

bool should_fail(const char* call, int error = injected_call_error) {
    if (sparing > 0 || calls_before_failure < 0) {
        return false;
    }
    if (calls_before_failure-- != 0) {
        return false;
    }
    failed_call = call;
    errno = error;
    return true;
}

[[maybe_unused]] bool allocation_should_fail(const void* caller) {
    const auto at = reinterpret_cast<uintptr_t>(caller);
    return calls_before_failure >= 0 &&
           std::any_of(our_code.begin(), our_code.end(),
                       [&](CodeRange code) { return at >= code.start && at < code.end; }) &&
           should_fail("an allocation", ENOMEM);
}

bool command_should_fail(int fd, const void* frame) {
    struct stat facts{};
    if (calls_before_failure < 0 || fstat(fd, &facts) != 0 || facts.st_rdev != rdma_cm_number) {
        return false;
    }
    const uint32_t number = static_cast<const ucma_abi_cmd_hdr*>(frame)->cmd;
    return number != UCMA_CMD_DESTROY_ID && should_fail("a kernel command");
}

struct Holdings {
    static Holdings now() { return {open_descriptors(), live_blocks}; }

    int descriptors;
    long blocks;
};

std::array<int, 5> kernel_holdings() {
    return {kernel_resources("cm_id"), kernel_resources("qp"), kernel_resources("cq"), kernel_resources("mr"),
            kernel_resources("pd")};
}

}  // namespace

bool call_should_fail(const char* call) {
    return should_fail(call);
}

Spared::Spared() {
    ++sparing;
}

Spared::~Spared() {
    --sparing;
}

void fail_each_call(const std::function<int()>& flow, std::initializer_list<int> consequences) {
    struct stat node{};
    assert_ok(stat("/dev/infiniband/rdma_cm", &node));
    rdma_cm_number = node.st_rdev;
    find_our_code();
    assert_int_equal(flow(), 0);  // also makes what a process keeps for good
    const std::array<int, 5> kernel_before = kernel_holdings();
    printf("failing each call\n");
    const Holdings before = Holdings::now();

    long nth = 0;
    for (long stopped = 0;; ++nth) {
        failed_call = nullptr;
        calls_before_failure = nth;
        const int error = flow();
        calls_before_failure = -1;
        const char* call = failed_call;
        if (call == nullptr) {
            assert_int_equal(error, 0);
            assert_true((TEST_IS_SANITIZED != 0 ? nth : stopped) > 0);  // only an allocation stops some flows
            break;
        }
        stopped += error != 0 ? 1 : 0;
        const int injected = strcmp(call, "an allocation") == 0 ? ENOMEM : injected_call_error;
        if (error != 0 && error != injected &&
            std::find(consequences.begin(), consequences.end(), error) == consequences.end()) {
            fail_test("failing call %ld, %s, ended with: %s", nth, call, strerror(error));
        }
        // A library thread may still be closing something.
        if (!eventually([&] {
                return Holdings::now().descriptors <= before.descriptors && live_blocks <= before.blocks;
            })) {
            fail_test("failing call %ld, %s, leaked %d descriptors and %ld blocks", nth, call,
                      open_descriptors() - before.descriptors, live_blocks - before.blocks);
        }
    }
    assert_true(eventually([&] { return kernel_holdings() == kernel_before; }));
    printf("failed %ld calls\n", nth);
}

}  // namespace hawser::test

using hawser::test::should_fail;

#define NEXT(name) reinterpret_cast<decltype(&::name)>(dlsym(RTLD_NEXT, #name))
#define FAILING(name, failure, parameters, arguments)         \
    extern "C" decltype(failure) name parameters {            \
        static const auto next = NEXT(name);                  \
        return should_fail(#name) ? failure : next arguments; \
    }
#define NO(type) static_cast<type*>(nullptr)
#define ERROR                             \
    int {                                 \
        hawser::test::injected_call_error \
    }

// clang-format off
FAILING(ibv_alloc_pd, NO(ibv_pd), (ibv_context* c), (c))
FAILING(ibv_create_comp_channel, NO(ibv_comp_channel), (ibv_context* c), (c))
FAILING(ibv_create_cq, NO(ibv_cq), (ibv_context* c, int n, void* u, ibv_comp_channel* e, int v), (c, n, u, e, v))
FAILING(ibv_create_qp, NO(ibv_qp), (ibv_pd* d, ibv_qp_init_attr* a), (d, a))
FAILING(ibv_create_ah, NO(ibv_ah), (ibv_pd* d, ibv_ah_attr* a), (d, a))
FAILING(ibv_reg_mr_iova2, NO(ibv_mr), (ibv_pd* d, void* p, size_t n, uint64_t i, unsigned a), (d, p, n, i, a))
FAILING(ibv_modify_qp, ERROR, (ibv_qp* q, ibv_qp_attr* a, int m), (q, a, m))
FAILING(ibv_query_device, ERROR, (ibv_context* c, ibv_device_attr* a), (c, a))
FAILING(ibv_attach_mcast, ERROR, (ibv_qp* q, const ibv_gid* g, uint16_t l), (q, g, l))
#undef ibv_reg_mr
FAILING(ibv_reg_mr, NO(ibv_mr), (ibv_pd* d, void* p, size_t n, int a), (d, p, n, a))
// clang-format on

extern "C" ssize_t write(int fd, const void* bytes, size_t size) {
    static const auto next = NEXT(write);
    return hawser::test::command_should_fail(fd, bytes) ? -1 : next(fd, bytes, size);
}

// The sanitizers bring an allocator, and a leak check, of their own.
#if !TEST_IS_SANITIZED
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void __libc_free(void* block);

static void* counted(void* block) {
    hawser::test::live_blocks += block != nullptr ? 1 : 0;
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
    hawser::test::live_blocks -= block != nullptr ? 1 : 0;
    __libc_free(block);
}
}
#endif
