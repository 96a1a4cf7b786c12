#include "unit/ibcm/scripted_device.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <new>
#include <string_view>
#include <utility>

#include "support/test.hpp"

extern "C" ssize_t __real_write(int fd, const void* bytes, size_t size);

namespace hawser::test {
namespace {

int file_holding(std::string_view text) {
    const int fd = memfd_create("sysfs", MFD_CLOEXEC);
    assert_int_equal(pwrite(fd, text.data(), text.size(), 0), text.size());
    return fd;
}

int open_scripted(std::string_view path, int flags) {
    assert_true((flags & O_CLOEXEC) != 0);
    if (path == "/sys/class/infiniband_cm/abi_version" && !scripted_ucm.abi_version.empty()) {
        return file_holding(scripted_ucm.abi_version);
    }
    if (path == "/sys/class/infiniband_cm/ucm0/ibdev") {
        return file_holding("mthca01\n");
    }
    if (path == "/sys/class/infiniband_cm/ucm31/ibdev") {
        return file_holding("mthca0\n");
    }
    if (path == "/dev/infiniband/ucm31") {
        return scripted_ucm.fd = eventfd(0, EFD_CLOEXEC);
    }
    errno = path == "/dev/infiniband/ucm0" ? EACCES : ENOENT;
    return -1;
}

}  // namespace

ScriptedDevice scripted_ucm;
int allocations_until_failure = 0;

void ScriptedDevice::expect(uint32_t number, uint16_t body_size, uint16_t reply_size,
                            std::function<void(RawBytes)> check) {
    assert_false(static_cast<bool>(next_write));
    next_write = [=, check = std::move(check)](RawBytes frame, size_t size) {
        assert_int_equal(frame.u32(0), number);
        assert_int_equal(frame.get<uint16_t>(4), body_size);
        assert_int_equal(frame.get<uint16_t>(6), reply_size);
        assert_int_equal(size, 8 + body_size);
        check({frame.start + 8});
    };
}

void ScriptedDevice::set_readable(bool readable) const {
    eventfd_t count = 0;
    assert_ok(readable ? eventfd_write(fd, 1) : eventfd_read(fd, &count));
}

ibv_context* ScriptedDevice::verbs(const char* name) {
    snprintf(device.name, sizeof device.name, "%s", name);
    context.device = &device;
    return &context;
}

}  // namespace hawser::test

// Other paths are real, so that a coverage build can write its counts.
extern "C" int __wrap_open(const char* path, int flags, mode_t mode) {
    const bool scripted = strncmp(path, "/sys/", 5) == 0 || strncmp(path, "/dev/", 5) == 0;
    return scripted ? hawser::test::open_scripted(path, flags) : openat(AT_FDCWD, path, flags, mode);
}

extern "C" int __wrap_open64(const char* path, int flags, mode_t mode) {
    return __wrap_open(path, flags, mode);
}

extern "C" ssize_t __wrap_write(int fd, const void* bytes, size_t size) {
    using hawser::test::scripted_ucm;
    if (fd != scripted_ucm.fd) {
        return __real_write(fd, bytes, size);
    }
    if (const int error = std::exchange(scripted_ucm.next_error, 0); error != 0) {
        errno = error;
        return error == ENODATA ? 4 : -1;
    }
    assert_true(static_cast<bool>(scripted_ucm.next_write));
    std::exchange(scripted_ucm.next_write, nullptr)({static_cast<uint8_t*>(const_cast<void*>(bytes))}, size);
    return static_cast<ssize_t>(size);
}

[[gnu::noinline]] void* operator new(size_t size) {
    int& countdown = hawser::test::allocations_until_failure;
    void* memory = countdown == 1 ? nullptr : std::malloc(size);
    countdown -= countdown > 0 ? 1 : 0;
    if (memory == nullptr) {
        throw std::bad_alloc{};
    }
    return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
    std::free(memory);
}

[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept {
    std::free(memory);
}
