#include "cm/acm_client.hpp"

#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "base/deadline.hpp"
#include "base/fd.hpp"
#include "base/first_use.hpp"
#include "base/log.hpp"
#include "kernel/small_file.hpp"

namespace hawser::cm {
namespace {

base::Status await_daemon(int fd, short events, base::Deadline deadline) {
    pollfd waiting{fd, events, 0};
    const long ready =
        HAWSER_TRY(base::from_syscall(TEMP_FAILURE_RETRY(::poll(&waiting, 1, deadline.poll_timeout()))));
    return base::Errno{ready > 0 ? 0 : ETIMEDOUT};
}

template <class Address>
base::Result<base::Fd> dial_daemon(int family, const Address& address, base::Deadline deadline) {
    base::Fd fd =
        HAWSER_TRY(base::Fd::adopt(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)));
    if (::connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
        if (errno != EINPROGRESS) {
            return base::last_errno();
        }
        HAWSER_TRY(await_daemon(fd.get(), POLLOUT, deadline));  // a failure shows at the first send
    }
    return fd;
}

base::Result<base::Fd> connect_to_daemon(base::Deadline deadline) {
    if (const auto text = kernel::read_small_file("/run/ibacm.port"); text && !text->empty()) {
        const auto port = static_cast<uint16_t>(std::strtoul(text->c_str(), nullptr, 10));
        return dial_daemon(AF_INET, sockaddr_in{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}, deadline);
    }
    return dial_daemon(AF_UNIX, sockaddr_un{AF_UNIX, "/run/ibacm.sock"}, deadline);
}

base::Status receive_exactly(int fd, std::span<std::byte> into, base::Deadline deadline) {
    while (!into.empty()) {
        HAWSER_TRY(await_daemon(fd, POLLIN, deadline));
        const ssize_t got = HAWSER_TRY(base::from_syscall(::recv(fd, into.data(), into.size(), 0)));
        if (got == 0) {
            return base::Errno{ECONNRESET};
        }
        into = into.subspan(static_cast<size_t>(got));
    }
    return {};
}

base::Result<AcmMessage> exchange_with_daemon(int fd, const AcmMessage& request, base::Deadline deadline) {
    if (HAWSER_TRY(base::from_syscall(::send(fd, &request, request.length, MSG_NOSIGNAL))) !=
        request.length) {
        return base::Errno{EIO};
    }
    AcmMessage reply{};
    const std::span bytes = std::as_writable_bytes(std::span{&reply, 1});
    HAWSER_TRY(receive_exactly(fd, bytes.first(AcmMessage::header_size), deadline));
    if (reply.length < AcmMessage::header_size || reply.length > sizeof reply) {
        return base::Errno{EPROTO};
    }
    HAWSER_TRY(receive_exactly(fd, bytes.first(reply.length).subspan(AcmMessage::header_size), deadline));
    return reply;
}

struct AcmConnection {
    std::timed_mutex mutex;  // guards the rest
    bool tried = false;
    base::Fd socket;
    uint64_t transactions = 0;

    static AcmConnection& get() {
        return base::at_first_use([] {
            // A child would read its parent's replies. The thread that held the lock is gone there.
            pthread_atfork([] { get(); }, nullptr,
                           [] {
                               get().socket.reset();
                               new (&get()) AcmConnection;
                           });
            return new AcmConnection;
        });
    }
};

}  // namespace

std::optional<AcmAnswer> ask_acm(const AcmQuestion& question, std::chrono::milliseconds patience) {
    AcmConnection& daemon = AcmConnection::get();
    // By the wall clock, since a program's ThreadSanitizer may not know the lock that takes a steady one.
    // A step of that clock does no harm: whoever holds the lock has a deadline too.
    const std::unique_lock lock{daemon.mutex, std::chrono::system_clock::now() + patience};
    if (!lock || (daemon.tried && !daemon.socket)) {
        return std::nullopt;
    }
    // Starts afresh, so that the daemon is not dropped over time that other threads used up.
    const auto deadline = base::Deadline::after(patience);
    if (!std::exchange(daemon.tried, true)) {
        if (auto connected = connect_to_daemon(deadline)) {
            daemon.socket = *std::move(connected);
        }
    }
    const std::optional<AcmMessage> request = encode_acm_request(question, ++daemon.transactions);
    if (!daemon.socket || !request) {
        return std::nullopt;
    }
    const base::Result<AcmMessage> reply = exchange_with_daemon(daemon.socket.get(), *request, deadline);
    if (!reply) {
        HAWSER_LOG(info, "ibacm gave no proper answer (errno %d); the kernel will resolve routes",
                   reply.error());
        daemon.socket.reset();
        return std::nullopt;
    }
    return decode_acm_reply(std::as_bytes(std::span{&*reply, 1}).first(reply->length), daemon.transactions);
}

}  // namespace hawser::cm
