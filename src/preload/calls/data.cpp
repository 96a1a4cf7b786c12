// Sending and receiving.
#include <fcntl.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "preload/calls/edge.hpp"
#include "preload/process.hpp"
#include "preload/waiting.hpp"

extern "C" [[noreturn]] void __chk_fail();

namespace hawser::preload {
namespace {

constexpr size_t file_block = 128 << 10;
constexpr size_t largest_transfer = 0x7ffff000;  // as in the kernel

enum class Way { in = SO_RCVTIMEO, out = SO_SNDTIMEO };

// Calls `over_rdma` with the descriptor's rsocket if it has one, and `in_kernel` otherwise.
template <class OverRdma, class InKernel>
auto transfer(Way way, int fd, int flags, OverRdma&& over_rdma, InKernel&& in_kernel)
    -> decltype(in_kernel()) {
    Route route = route_of(fd);
    if (route.is_indirect()) [[unlikely]] {
        const auto find_route = [&]() -> base::Status {
            route = HAWSER_TRY(
                settle(fd, (flags & MSG_DONTWAIT) == 0 && !is_nonblocking(fd), static_cast<int>(way)));
            return {};
        };
        if (answer(find_route) < 0) {
            return -1;
        }
    }
    if (!route.is_rsocket()) {
        return in_kernel();
    }
    const auto result = over_rdma(route.rsocket());
    if (result < 0 && errno == EPIPE && way == Way::out && (flags & MSG_NOSIGNAL) == 0) {
        ::pthread_kill(::pthread_self(), SIGPIPE);
        errno = EPIPE;
    }
    return result;
}

int send_messages(int rsocket, mmsghdr* messages, unsigned count, int flags) {
    int sent = 0;
    for (mmsghdr* message = messages; message != messages + std::min<unsigned>(count, UIO_MAXIOV);
         ++message) {
        const ssize_t length = ::rsendmsg(rsocket, &message->msg_hdr, flags);
        if (length < 0) {
            return sent > 0 ? sent : -1;
        }
        message->msg_len = static_cast<unsigned>(length);
        ++sent;
        size_t whole = 0;
        for (size_t part = 0; part < message->msg_hdr.msg_iovlen; ++part) {
            whole += message->msg_hdr.msg_iov[part].iov_len;
        }
        if (message->msg_len < whole) {
            break;  // the next would leave a gap in the stream
        }
    }
    return sent;
}

// As in the kernel, the time-out is looked at only after each message.
int receive_messages(int rsocket, mmsghdr* messages, unsigned count, int flags, timespec* timeout) {
    const base::Result<base::Deadline> deadline = deadline_from(timeout);
    if (!deadline) {
        return base::to_c(base::Errno{deadline.error()});
    }
    int received = 0;
    while (static_cast<unsigned>(received) < count) {
        const int wait = received > 0 && (flags & MSG_WAITFORONE) != 0 ? MSG_DONTWAIT : 0;
        const ssize_t length =
            ::rrecvmsg(rsocket, &messages[received].msg_hdr, (flags & ~MSG_WAITFORONE) | wait);
        if (length < 0) {
            return received > 0 ? received : -1;
        }
        messages[received++].msg_len = static_cast<unsigned>(length);
        if (!deadline->is_never()) {
            *timeout = to_timespec(deadline->remaining());
        }
        if (deadline->expired()) {
            break;
        }
    }
    return received;
}

// Reads by position, so that bytes which the socket doesn't take stay unread.
ssize_t send_file_from(int rsocket, int file, off64_t start, size_t count) {
    const std::unique_ptr<char[]> block{new (std::nothrow) char[std::min(count, file_block)]};
    if (!block) {
        return base::to_c(base::Errno{ENOMEM});
    }
    ssize_t total = 0;
    for (size_t left = std::min(count, largest_transfer);;) {
        const ssize_t got = ::pread64(file, block.get(), std::min(left, file_block), start + total);
        const ssize_t sent = got > 0 ? ::rsend(rsocket, block.get(), got, 0) : got;
        if (sent < 0) {
            errno = errno == EISDIR ? EINVAL : errno;
            return total > 0 ? total : -1;
        }
        total += sent;
        left -= sent;
        if (left == 0 || got == 0 || sent < got) {
            return total;
        }
    }
}

template <class Offset>
ssize_t send_file(int rsocket, int file, Offset* offset, size_t count) {
    const off64_t start = offset != nullptr ? *offset : ::lseek64(file, 0, SEEK_CUR);
    if (start < 0) {
        errno = offset == nullptr && errno == EBADF ? EBADF : EINVAL;
        return -1;
    }
    const ssize_t sent = send_file_from(rsocket, file, start, count);
    if (sent > 0 && offset != nullptr) {
        *offset += sent;
    } else if (sent > 0) {
        ::lseek64(file, start + sent, SEEK_SET);
    }
    return sent;
}

// The kernel can't splice what it doesn't see. Programs take EINVAL as the cue to read and write.
ssize_t cannot_splice(int /*rsocket*/) {
    return base::to_c(base::Errno{EINVAL});
}

template <class Offset, class Function>
ssize_t send_file_by(Function& in_kernel, int out, int in, Offset* offset, size_t count) {
    return transfer(Way::in, in, 0, cannot_splice, [&] {
        return transfer(
            Way::out, out, 0, [&](int rsocket) { return send_file(rsocket, in, offset, count); },
            [&] { return in_kernel(out, in, offset, count); });
    });
}

}  // namespace

// Most calls are their rsocket namesake with the same arguments.
#define HAWSER_FORWARD(way, name, flags, ...)                                              \
    transfer(                                                                              \
        Way::way, fd, flags, [&](int rsocket) { return ::r##name(rsocket, __VA_ARGS__); }, \
        [&] { return libc::name(fd, __VA_ARGS__); })

HAWSER_INTERPOSE(ssize_t, read, int fd, void* buffer, size_t size) {
    return HAWSER_FORWARD(in, read, 0, buffer, size);
}

HAWSER_INTERPOSE(ssize_t, readv, int fd, const iovec* parts, int count) {
    return HAWSER_FORWARD(in, readv, 0, parts, count);
}

HAWSER_INTERPOSE(ssize_t, recv, int fd, void* buffer, size_t size, int flags) {
    return HAWSER_FORWARD(in, recv, flags, buffer, size, flags);
}

HAWSER_INTERPOSE(ssize_t, recvfrom, int fd, void* buffer, size_t size, int flags, sockaddr* from,
                 socklen_t* length) {
    return HAWSER_FORWARD(in, recvfrom, flags, buffer, size, flags, from, length);
}

HAWSER_INTERPOSE(ssize_t, recvmsg, int fd, msghdr* message, int flags) {
    return HAWSER_FORWARD(in, recvmsg, flags, message, flags);
}

HAWSER_INTERPOSE(ssize_t, write, int fd, const void* buffer, size_t size) {
    return HAWSER_FORWARD(out, write, 0, buffer, size);
}

HAWSER_INTERPOSE(ssize_t, writev, int fd, const iovec* parts, int count) {
    return HAWSER_FORWARD(out, writev, 0, parts, count);
}

HAWSER_INTERPOSE(ssize_t, send, int fd, const void* buffer, size_t size, int flags) {
    return HAWSER_FORWARD(out, send, flags, buffer, size, flags);
}

HAWSER_INTERPOSE(ssize_t, sendto, int fd, const void* buffer, size_t size, int flags, const sockaddr* to,
                 socklen_t length) {
    return HAWSER_FORWARD(out, sendto, flags, buffer, size, flags, to, length);
}

HAWSER_INTERPOSE(ssize_t, sendmsg, int fd, const msghdr* message, int flags) {
    const ssize_t sent = HAWSER_FORWARD(out, sendmsg, flags, message, flags);
    if (sent >= 0 && preload_has_started()) {
        note_passed_descriptors(*message);
    }
    return sent;
}

#undef HAWSER_FORWARD

HAWSER_INTERPOSE(int, sendmmsg, int fd, mmsghdr* messages, unsigned count, int flags) {
    return transfer(
        Way::out, fd, flags, [&](int rsocket) { return send_messages(rsocket, messages, count, flags); },
        [&] { return libc::sendmmsg(fd, messages, count, flags); });
}

HAWSER_INTERPOSE(int, recvmmsg, int fd, mmsghdr* messages, unsigned count, int flags, timespec* timeout) {
    return transfer(
        Way::in, fd, flags,
        [&](int rsocket) { return receive_messages(rsocket, messages, count, flags, timeout); },
        [&] { return libc::recvmmsg(fd, messages, count, flags, timeout); });
}

HAWSER_INTERPOSE(ssize_t, sendfile, int out, int in, long* offset, size_t count) {
    return send_file_by(libc::sendfile, out, in, offset, count);
}

HAWSER_INTERPOSE(ssize_t, sendfile64, int out, int in, off64_t* offset, size_t count) {
    return send_file_by(libc::sendfile64, out, in, offset, count);
}

HAWSER_INTERPOSE(ssize_t, splice, int in, off64_t* in_offset, int out, off64_t* out_offset, size_t count,
                 unsigned flags) {
    return transfer(Way::in, in, 0, cannot_splice, [&] {
        return transfer(Way::out, out, 0, cannot_splice,
                        [&] { return libc::splice(in, in_offset, out, out_offset, count, flags); });
    });
}

HAWSER_INTERPOSE(ssize_t, __read_chk, int fd, void* buffer, size_t size, size_t room) {
    if (size > room) {
        __chk_fail();
    }
    return interposed_read(fd, buffer, size);
}

HAWSER_INTERPOSE(ssize_t, __recv_chk, int fd, void* buffer, size_t size, size_t room, int flags) {
    if (size > room) {
        __chk_fail();
    }
    return interposed_recv(fd, buffer, size, flags);
}

HAWSER_INTERPOSE(ssize_t, __recvfrom_chk, int fd, void* buffer, size_t size, size_t room, int flags,
                 sockaddr* from, socklen_t* length) {
    if (size > room) {
        __chk_fail();
    }
    return interposed_recvfrom(fd, buffer, size, flags, from, length);
}

}  // namespace hawser::preload
