// The C library's own functions, which ours stand in front of.
#pragma once

#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/types.h>

#include <atomic>
#include <csignal>
#include <cstdarg>
#include <cstdio>

// Defines the function that programs reach by this name. The C++ name differs, so that the
// headers' renamings and fortified inlines don't apply to it.
#define HAWSER_INTERPOSE(Return, name, ...)                                                         \
    extern "C" [[gnu::visibility("default")]] Return interposed_##name(__VA_ARGS__) __asm__(#name); \
    Return interposed_##name(__VA_ARGS__)

// clang-format off
#define HAWSER_LIBC_FUNCTIONS(X)                                                                   \
    X(sigaction, int(int, const struct sigaction*, struct sigaction*))                             \
    X(socket, int(int, int, int))                                                                  \
    X(bind, int(int, const sockaddr*, socklen_t))                                                  \
    X(listen, int(int, int))                                                                       \
    X(accept4, int(int, sockaddr*, socklen_t*, int))                                               \
    X(accept, int(int, sockaddr*, socklen_t*))                                                     \
    X(connect, int(int, const sockaddr*, socklen_t))                                               \
    X(shutdown, int(int, int))                                                                     \
    X(getsockname, int(int, sockaddr*, socklen_t*))                                                \
    X(getpeername, int(int, sockaddr*, socklen_t*))                                                \
    X(getsockopt, int(int, int, int, void*, socklen_t*))                                           \
    X(setsockopt, int(int, int, int, const void*, socklen_t))                                      \
    X(read, ssize_t(int, void*, size_t))                                                           \
    X(readv, ssize_t(int, const iovec*, int))                                                      \
    X(recv, ssize_t(int, void*, size_t, int))                                                      \
    X(recvfrom, ssize_t(int, void*, size_t, int, sockaddr*, socklen_t*))                           \
    X(recvmsg, ssize_t(int, msghdr*, int))                                                         \
    X(recvmmsg, int(int, mmsghdr*, unsigned, int, timespec*))                                      \
    X(write, ssize_t(int, const void*, size_t))                                                    \
    X(writev, ssize_t(int, const iovec*, int))                                                     \
    X(send, ssize_t(int, const void*, size_t, int))                                                \
    X(sendto, ssize_t(int, const void*, size_t, int, const sockaddr*, socklen_t))                  \
    X(sendmsg, ssize_t(int, const msghdr*, int))                                                   \
    X(sendmmsg, int(int, mmsghdr*, unsigned, int))                                                 \
    X(sendfile, ssize_t(int, int, long*, size_t))                                                  \
    X(sendfile64, ssize_t(int, int, off64_t*, size_t))                                             \
    X(splice, ssize_t(int, off64_t*, int, off64_t*, size_t, unsigned))                             \
    X(close, int(int))                                                                             \
    X(close_range, int(unsigned, unsigned, int))                                                   \
    X(closefrom, void(int))                                                                        \
    X(dup, int(int))                                                                               \
    X(dup2, int(int, int))                                                                         \
    X(dup3, int(int, int, int))                                                                    \
    X(fcntl, int(int, int, ...))                                                                   \
    X(fcntl64, int(int, int, ...))                                                                 \
    X(ioctl, int(int, unsigned long, ...))                                                         \
    X(syscall, long(long, ...))                                                                    \
    X(poll, int(pollfd*, nfds_t, int))                                                             \
    X(ppoll, int(pollfd*, nfds_t, const timespec*, const sigset_t*))                               \
    X(select, int(int, fd_set*, fd_set*, fd_set*, timeval*))                                       \
    X(pselect, int(int, fd_set*, fd_set*, fd_set*, const timespec*, const sigset_t*))              \
    X(epoll_ctl, int(int, int, int, epoll_event*))                                                 \
    X(epoll_wait, int(int, epoll_event*, int, int))                                                \
    X(epoll_pwait, int(int, epoll_event*, int, int, const sigset_t*))                              \
    X(epoll_pwait2, int(int, epoll_event*, int, const timespec*, const sigset_t*))                 \
    X(fdopen, FILE*(int, const char*))                                                             \
    X(fclose, int(FILE*))                                                                          \
    X(__vdprintf_chk, int(int, int, const char*, va_list))                                         \
    X(_exit, void(int))                                                                            \
    X(execve, int(const char*, char* const*, char* const*))                                        \
    X(execvpe, int(const char*, char* const*, char* const*))                                       \
    X(prctl, int(int, ...))                                                                        \
    X(clone, int(int (*)(void*), void*, int, void*, ...))
// clang-format on

namespace hawser::preload::libc {

void* find_next(const char* name);

// For a function of liburing's, which may come with a plug-in that RTLD_NEXT does not reach. Null if there is
// none.
void* find_in_liburing(const char* name, const void* caller);

// All are looked up at load, since dlsym can't run in a signal handler. Another library's
// constructor may call us sooner than that.
template <class Signature>
class Function {
public:
    explicit constexpr Function(const char* name) : name_(name) {}

    Signature* address() {
        void* found = address_.load(std::memory_order_relaxed);
        if (found == nullptr) [[unlikely]] {
            found = find_next(name_);
            address_.store(found, std::memory_order_relaxed);
        }
        return reinterpret_cast<Signature*>(found);
    }

    template <class... Arguments>
    auto operator()(Arguments... arguments) {
        return address()(arguments...);
    }

private:
    const char* name_;
    std::atomic<void*> address_{nullptr};
};

#define HAWSER_DECLARE(name, ...) inline constinit Function<__VA_ARGS__> name{#name};
HAWSER_LIBC_FUNCTIONS(HAWSER_DECLARE)
#undef HAWSER_DECLARE

}  // namespace hawser::preload::libc

#define HAWSER_UNWRAP(...) __VA_ARGS__

// An interposer whose own libc function is needed nowhere else. Its body calls that as `next`.
#define HAWSER_WRAP(Return, name, parameters, ...)                                     \
    constinit ::hawser::preload::libc::Function<Return parameters> next_##name{#name}; \
    [[gnu::constructor]] static void find_##name() {                                   \
        next_##name.address();                                                         \
    }                                                                                  \
    HAWSER_INTERPOSE(Return, name, HAWSER_UNWRAP parameters) {                         \
        auto& next = next_##name;                                                      \
        __VA_ARGS__                                                                    \
    }
