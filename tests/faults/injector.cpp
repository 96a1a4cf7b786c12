#include "faults/injector.hpp"

#include <dlfcn.h>
#include <rdma/rdma_cma_abi.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "faults/failing_allocator.hpp"
#include "support/guest.hpp"
#include "support/sanitizer.hpp"
#include "support/test.hpp"

namespace hawser::test {
namespace {

constexpr long longest_run_ms = 15000;

// Soft iWARP can hold a helper thread for ten seconds on each request that it abandons.
constexpr std::chrono::seconds longest_clean_up{25};

std::atomic<long> calls_before_failure{-1};
std::atomic<const char*> failed_call{nullptr};
std::atomic<int> failed_with{0};
thread_local int sparing = 0;
thread_local const char* latest_call = nullptr;
dev_t rdma_cm_number = 0;

bool command_should_fail(int fd, const void* frame) {
    struct stat facts{};
    if (calls_before_failure < 0 || fstat(fd, &facts) != 0 || facts.st_rdev != rdma_cm_number) {
        return false;
    }
    const uint32_t number = static_cast<const ucma_abi_cmd_hdr*>(frame)->cmd;
    return number != UCMA_CMD_DESTROY_ID && call_should_fail("a kernel command");
}

struct Holdings {
    static Holdings now() { return {open_descriptors(), live_blocks()}; }

    int descriptors;
    long blocks;
};

std::array<int, 5> kernel_holdings() {
    return {kernel_resources("cm_id"), kernel_resources("qp"), kernel_resources("cq"), kernel_resources("mr"),
            kernel_resources("pd")};
}

void find_rdma_cm() {
    struct stat node{};
    assert_ok(stat("/dev/infiniband/rdma_cm", &node));
    rdma_cm_number = node.st_rdev;
}

// Returns the flow's error, which must be one that the failure explains.
int run_failing(long nth, const std::function<int()>& flow, std::initializer_list<int> consequences) {
    failed_call = nullptr;
    calls_before_failure = nth;
    const Stopwatch watch;
    const int error = flow();
    calls_before_failure = -1;
    if (const char* call = failed_call; call == nullptr) {
        assert_int_equal(error, 0);
    } else if (watch.milliseconds() > longest_run_ms) {
        fail_test("failing call %ld, %s, took %ld ms to end with: %s", nth, call, watch.milliseconds(),
                  strerror(error));
    } else if (error != 0 && error != failed_with &&
               std::find(consequences.begin(), consequences.end(), error) == consequences.end()) {
        fail_test("failing call %ld, %s, ended with: %s", nth, call, strerror(error));
    }
    return error;
}

}  // namespace

bool call_should_fail(const char* call, int error) {
    if (sparing > 0 || calls_before_failure < 0) {
        return false;
    }
    latest_call = call;
    if (calls_before_failure-- != 0) {
        return false;
    }
    failed_with = error;
    failed_call = call;
    errno = error;
    return true;
}

bool was_latest_call(const char* call) {
    return latest_call == call;
}

Spared::Spared() {
    ++sparing;
}

Spared::~Spared() {
    --sparing;
}

void fail_each_call(const std::function<int()>& flow, std::initializer_list<int> consequences) {
    find_rdma_cm();
    assert_int_equal(flow(), 0);  // also makes what a process keeps for good
    const std::array<int, 5> kernel_before = kernel_holdings();
    printf("failing each call\n");
    const Holdings before = Holdings::now();

    long nth = 0;
    for (long stopped = 0;; ++nth) {
        stopped += run_failing(nth, flow, consequences) != 0 ? 1 : 0;
        const char* call = failed_call;
        if (call == nullptr) {
            assert_true((TEST_IS_SANITIZED != 0 ? nth : stopped) > 0);  // only an allocation stops some flows
            break;
        }
        const auto all_freed = [&] {
            return Holdings::now().descriptors <= before.descriptors && live_blocks() <= before.blocks;
        };
        if (!eventually(all_freed, longest_clean_up)) {
            fail_test("failing call %ld, %s, leaked %d descriptors and %ld blocks", nth, call,
                      open_descriptors() - before.descriptors, live_blocks() - before.blocks);
        }
    }
    assert_true(eventually([&] { return kernel_holdings() == kernel_before; }));
    printf("failed %ld calls\n", nth);
}

void fail_each_call_of_a_first_run(const std::function<int()>& flow,
                                   std::initializer_list<int> consequences) {
    find_rdma_cm();
    void* shared = mmap(nullptr, sizeof(bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(shared != MAP_FAILED);
    bool& ran_out_of_calls = *static_cast<bool*>(shared);
    long nth = 0;
    for (; !ran_out_of_calls; ++nth) {
        Child{[&] {
            run_failing(nth, flow, consequences);
            if (const char* call = failed_call; call == nullptr) {
                ran_out_of_calls = true;
            } else if (const int error = flow(); error != 0) {
                fail_test("after failing call %ld, %s, the next run ended with: %s", nth, call,
                          strerror(error));
            }
        }}.join();
    }
    assert_true(nth > 1);
    printf("failed %ld calls\n", nth - 1);
}

}  // namespace hawser::test

extern "C" ssize_t write(int fd, const void* bytes, size_t size) {
    static const auto next = reinterpret_cast<decltype(&write)>(dlsym(RTLD_NEXT, "write"));
    return hawser::test::command_should_fail(fd, bytes) ? -1 : next(fd, bytes, size);
}
