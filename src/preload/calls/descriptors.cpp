// Closing, duplicating, and descriptor flags.
#include <fcntl.h>
#include <rdma/rsocket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "preload/calls/edge.hpp"
#include "preload/process.hpp"
#include "preload/settings.hpp"

namespace hawser::preload {
namespace {

bool is_ours(int fd) {
    return !route_of(fd).is_ordinary() && owns_records();
}

// `target` is the number that the call will replace, or -1.
template <class Call>
int duplicate(int original, int target, Call&& call) {
    if (original == target || (!is_ours(original) && !is_ours(target))) {
        return call();
    }
    const int copy = answer([&]() -> base::Result<int> {
        const Lock lock;
        base::Fd made = HAWSER_TRY(base::Fd::adopt(call()));
        record_duplicate(original, made.get());
        return made.release();
    });
    follow_standard_stream(copy);
    return copy;
}

template <class Function>
int control_file(Function& in_kernel, int fd, int command, void* argument) {
    const auto call = [&] { return in_kernel(fd, command, argument); };
    if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) {
        return duplicate(fd, -1, call);
    }
    // F_GETFL too, since falling back to TCP changes the flags for a moment.
    if ((command != F_SETFL && command != F_GETFL) || route_of(fd).is_kernel()) {
        return call();
    }
    const auto ours = [&](Socket& socket) {
        const base::Result<int> result = base::from_syscall(call());
        if (command == F_SETFL && route_for(socket).is_rsocket()) {
            ::rfcntl(socket.rsocket, F_SETFL, is_nonblocking(fd) ? O_NONBLOCK : 0);
        }
        return result;
    };
    return with_socket(fd, ours, call);
}

template <class Call>
auto close_many(unsigned first, unsigned last, const char* name, Call&& call) {
    if (first > last || !owns_records()) {
        return call();
    }
    {
        const Lock lock;
        forget_descriptors(first, last);
    }
    const RdmaSuspended suspended{name};
    return call();
}

// libuv fills its epoll sets through a ring, where we would not see it, and does without one if
// the kernel has none.
bool ring_would_bypass_us() {
    const auto applies = []() -> base::Result<int> {
        const auto selected = [](int domain) {
            return settings().config.selects(program_invocation_short_name, domain, SOCK_STREAM, 0);
        };
        return (selected(AF_INET) || selected(AF_INET6)) && preload_is_active(STDERR_FILENO) ? 1 : 0;
    };
    return host_has_rdma_cm() && answer(applies) == 1;
}

}  // namespace

void release_descriptor(int fd) {
    if (is_ours(fd)) {
        const Lock lock;
        forget_descriptor(fd);
    }
}

HAWSER_INTERPOSE(int, close, int fd) {
    release_descriptor(fd);
    return libc::close(fd);
}

HAWSER_INTERPOSE(int, close_range, unsigned first, unsigned last, int flags) {
    const auto call = [&] { return libc::close_range(first, last, flags); };
    return flags != 0 ? call() : close_many(first, last, "close_range", call);
}

HAWSER_INTERPOSE(void, closefrom, int first) {
    close_many(std::max(first, 0), UINT_MAX, "closefrom", [&] { libc::closefrom(first); });
}

HAWSER_INTERPOSE(int, dup, int fd) {
    return duplicate(fd, -1, [&] { return libc::dup(fd); });
}

HAWSER_INTERPOSE(int, dup2, int fd, int target) {
    return duplicate(fd, target, [&] { return libc::dup2(fd, target); });
}

HAWSER_INTERPOSE(int, dup3, int fd, int target, int flags) {
    return duplicate(fd, target, [&] { return libc::dup3(fd, target, flags); });
}

HAWSER_INTERPOSE(int, fcntl, int fd, int command, ...) {
    va_list arguments;
    va_start(arguments, command);
    void* argument = va_arg(arguments, void*);
    va_end(arguments);
    return control_file(libc::fcntl, fd, command, argument);
}

HAWSER_INTERPOSE(int, fcntl64, int fd, int command, ...) {
    va_list arguments;
    va_start(arguments, command);
    void* argument = va_arg(arguments, void*);
    va_end(arguments);
    return control_file(libc::fcntl64, fd, command, argument);
}

// libuv and some language runtimes make these calls by number.
HAWSER_INTERPOSE(long, syscall, long number, ...) {
    long words[6];
    va_list arguments;
    va_start(arguments, number);
    for (long& word : words) {
        word = va_arg(arguments, long);
    }
    va_end(arguments);
    const auto call = [&] {
        return libc::syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
    };
    const int fd = static_cast<int>(words[0]);
    switch (number) {
        case SYS_close:
            release_descriptor(fd);
            return call();
        case SYS_close_range:
            return static_cast<int>(words[2]) != 0
                       ? call()
                       : close_many(fd, static_cast<unsigned>(words[1]), "close_range", call);
        case SYS_dup3:
            return duplicate(fd, static_cast<int>(words[1]), [&] { return static_cast<int>(call()); });
        case SYS_io_uring_setup:
            return ring_would_bypass_us() ? base::to_c(base::Errno{ENOSYS}) : call();
        case SYS_accept4:
            return !is_ours(fd)
                       ? call()
                       : ::accept4(fd, reinterpret_cast<sockaddr*>(words[1]),
                                   reinterpret_cast<socklen_t*>(words[2]), static_cast<int>(words[3]));
        default:
            return call();
    }
}

}  // namespace hawser::preload
