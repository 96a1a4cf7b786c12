// Entry points that move bytes through rsockets.
#include <rdma/rsocket.h>

#include "librdmacm/api/socket_entry.hpp"
#include "librdmacm/rsocket/stream/stream_socket.hpp"

using hawser::SocketAddress;
using hawser::base::Errno;
using hawser::base::Result;
using hawser::base::Status;
using hawser::rdmacm::enter_rsocket;
using hawser::rsocket::IovecCursor;
using hawser::rsocket::Socket;
using hawser::rsocket::StreamSocket;

namespace {

Result<IovecCursor> checked_pieces(const iovec* pieces, size_t count) {
    if (count > IOV_MAX) {
        return Errno{EMSGSIZE};
    }
    const IovecCursor all = HAWSER_TRY(IovecCursor::of(pieces, count));
    if (all.has_null_buffer()) {
        return Errno{EFAULT};
    }
    return all;
}

Result<ssize_t> send_message(int socket, const msghdr& message, int flags) {
    const auto found = HAWSER_TRY(Socket::find(socket));
    if (message.msg_control != nullptr && message.msg_controllen > 0) {
        return Errno{ENOTSUP};
    }
    IovecCursor data = HAWSER_TRY(checked_pieces(message.msg_iov, message.msg_iovlen));
    const auto* to = static_cast<const sockaddr*>(message.msg_name);
    return static_cast<ssize_t>(HAWSER_TRY(found->send(data, flags, to, message.msg_namelen)));
}

Result<ssize_t> receive_message(int socket, msghdr& message, int flags) {
    const auto found = HAWSER_TRY(Socket::find(socket));
    IovecCursor space = HAWSER_TRY(checked_pieces(message.msg_iov, message.msg_iovlen));
    std::optional<SocketAddress> from;
    if (message.msg_name != nullptr) {
        from.emplace();
    }
    const auto received = HAWSER_TRY(found->receive(space, flags, from ? &*from : nullptr));
    if (from) {
        HAWSER_TRY(from->to_caller(static_cast<sockaddr*>(message.msg_name), &message.msg_namelen));
    }
    message.msg_controllen = 0;
    message.msg_flags = received.truncated ? MSG_TRUNC : 0;
    return static_cast<ssize_t>(received.bytes);
}

Result<msghdr> vector_message(const iovec* pieces, int count) {
    if (count < 0 || count > IOV_MAX) {
        return Errno{EINVAL};
    }
    return msghdr{.msg_iov = const_cast<iovec*>(pieces), .msg_iovlen = static_cast<size_t>(count)};
}

// As the kernel does, take a count that is too large for the most that can be returned.
iovec one_piece(const void* buffer, size_t length) {
    return {const_cast<void*>(buffer), std::min<size_t>(length, SSIZE_MAX)};
}

Result<ssize_t> send_bytes(int socket, const void* buffer, size_t length, int flags,
                           const sockaddr* to = nullptr, socklen_t to_length = 0) {
    iovec piece = one_piece(buffer, length);
    return send_message(socket, {const_cast<sockaddr*>(to), to_length, &piece, 1}, flags);
}

Result<ssize_t> receive_bytes(int socket, void* buffer, size_t length, int flags, sockaddr* from = nullptr,
                              socklen_t* from_length = nullptr) {
    const bool wants_address = from != nullptr && from_length != nullptr;
    iovec piece = one_piece(buffer, length);
    msghdr message{wants_address ? from : nullptr, wants_address ? *from_length : 0, &piece, 1};
    const ssize_t received = HAWSER_TRY(receive_message(socket, message, flags));
    if (wants_address) {
        *from_length = message.msg_namelen;
    }
    return received;
}

}  // namespace

HAWSER_EXPORT ssize_t rsendmsg(int socket, const msghdr* msg, int flags) {
    return enter_rsocket([&] { return msg != nullptr ? send_message(socket, *msg, flags) : Errno{EFAULT}; });
}

HAWSER_EXPORT ssize_t rsendto(int socket, const void* buf, size_t len, int flags, const sockaddr* dest_addr,
                              socklen_t addrlen) {
    return enter_rsocket([&] { return send_bytes(socket, buf, len, flags, dest_addr, addrlen); });
}

HAWSER_EXPORT ssize_t rsend(int socket, const void* buf, size_t len, int flags) {
    return enter_rsocket([&] { return send_bytes(socket, buf, len, flags); });
}

HAWSER_EXPORT ssize_t rwrite(int socket, const void* buf, size_t count) {
    return enter_rsocket([&] { return send_bytes(socket, buf, count, 0); });
}

HAWSER_EXPORT ssize_t rwritev(int socket, const iovec* iov, int iovcnt) {
    return enter_rsocket([&]() -> Result<ssize_t> {
        return send_message(socket, HAWSER_TRY(vector_message(iov, iovcnt)), 0);
    });
}

HAWSER_EXPORT ssize_t rrecvmsg(int socket, msghdr* msg, int flags) {
    return enter_rsocket(
        [&] { return msg != nullptr ? receive_message(socket, *msg, flags) : Errno{EFAULT}; });
}

HAWSER_EXPORT ssize_t rrecvfrom(int socket, void* buf, size_t len, int flags, sockaddr* src_addr,
                                socklen_t* addrlen) {
    return enter_rsocket([&] { return receive_bytes(socket, buf, len, flags, src_addr, addrlen); });
}

HAWSER_EXPORT ssize_t rrecv(int socket, void* buf, size_t len, int flags) {
    return enter_rsocket([&] { return receive_bytes(socket, buf, len, flags); });
}

HAWSER_EXPORT ssize_t rread(int socket, void* buf, size_t count) {
    return enter_rsocket([&] { return receive_bytes(socket, buf, count, 0); });
}

HAWSER_EXPORT ssize_t rreadv(int socket, const iovec* iov, int iovcnt) {
    return enter_rsocket([&]() -> Result<ssize_t> {
        msghdr message = HAWSER_TRY(vector_message(iov, iovcnt));
        return receive_message(socket, message, 0);
    });
}

HAWSER_EXPORT off_t riomap(int socket, void* buf, size_t len, int prot, int /*flags*/, off_t offset) {
    return enter_rsocket([&]() -> Result<off_t> {
        const auto stream = HAWSER_TRY(StreamSocket::find(socket));
        if (prot != PROT_WRITE && prot != PROT_NONE) {
            return Errno{EINVAL};
        }
        const off_t chosen = offset == -1 ? static_cast<off_t>(reinterpret_cast<uintptr_t>(buf)) : offset;
        HAWSER_TRY(stream->map(buf, len, prot == PROT_WRITE, static_cast<uint64_t>(chosen)));
        return chosen;
    });
}

HAWSER_EXPORT int riounmap(int socket, void* buf, size_t len) {
    return enter_rsocket([&]() -> Status { return HAWSER_TRY(StreamSocket::find(socket))->unmap(buf, len); });
}

HAWSER_EXPORT size_t riowrite(int socket, const void* buf, size_t count, off_t offset, int flags) {
    return enter_rsocket([&]() -> Result<size_t> {
        const auto stream = HAWSER_TRY(StreamSocket::find(socket));
        const iovec piece = one_piece(buf, count);
        IovecCursor data = HAWSER_TRY(checked_pieces(&piece, 1));
        return stream->write_mapped(data, static_cast<uint64_t>(offset), flags);
    });
}
