// Sending and receiving. No call waits inside librdmacm, so that signal handlers run only between two of
// them.
#include <pthread.h>
#include <rdma/rsocket.h>

#include "preload/cursor.hpp"
#include "preload/rsockets/calls.hpp"
#include "preload/rsockets/edge.hpp"
#include "preload/rsockets/option_forwarding.hpp"
#include "preload/rsockets/waiting.hpp"

namespace hawser::preload::rsockets {
namespace {

class RsocketTransfer {
public:
    explicit RsocketTransfer(const TransferCall& call)
        : call_(call), cursor_(call.message.msg_iov, call.message.msg_iovlen) {}

    // Nothing if the call is the kernel's after all.
    std::optional<base::Result<size_t>> run() {
        ::pthread_testcancel();
        for (;;) {
            const base::Result<Next> next = step();
            if (next && *next == Next::kernel) {
                return std::nullopt;
            }
            base::Status status = base::Errno{next.error()};
            if (next && *next == Next::wait) {
                status = wait();
            }
            if (!status || *next == Next::end) {
                return moved() > 0 || status ? base::Result<size_t>{moved()} : base::Errno{status.error()};
            }
        }
    }

private:
    enum class Next { kernel, wait, end };

    [[nodiscard]] bool peeks() const { return call_.way == Way::in && (call_.flags & MSG_PEEK) != 0; }
    [[nodiscard]] size_t moved() const { return cursor_.done() + uncounted_; }

    base::Result<Next> step() {
        const Deferral deferral;
        DescriptorRoute route = route_of(call_.fd);
        if (route.is_indirect()) [[unlikely]] {
            const base::Result<DescriptorRoute> settled = base::guarded([&] { return settle(call_.fd); });
            if (settled.error() == EAGAIN && (call_.flags & MSG_DONTWAIT) == 0 && !is_nonblocking(call_.fd)) {
                return Next::wait;
            }
            route = HAWSER_TRY(settled);
        }
        if (moved() > 0 && (!route.is_rsocket() || route.rsocket() != rsocket_ || has_error())) {
            return Next::end;
        }
        if (!route.is_rsocket()) {
            return Next::kernel;
        }
        rsocket_ = route.rsocket();
        const base::Result<size_t> now = move();
        if (now && (*now == 0 || is_enough())) {
            return Next::end;
        }
        if (!now && now.error() != EAGAIN) {
            return base::Errno{now.error()};
        }
        const bool blocks =
            (call_.flags & MSG_DONTWAIT) == 0 && (::rfcntl(rsocket_, F_GETFL) & O_NONBLOCK) == 0;
        return blocks ? base::Result<Next>{Next::wait} : base::Errno{EAGAIN};
    }

    // The error must be left for the next call. A peek can't tell the end of the stream in another way.
    [[nodiscard]] bool has_error() const {
        return (rsocket_events(rsocket_, POLLRDHUP) & (POLLERR | (peeks() ? POLLRDHUP : 0))) != 0;
    }

    base::Result<size_t> move() {
        iovec spare{};
        msghdr rest = cursor_.done() > 0 ? cursor_.message(spare) : msghdr{};
        msghdr* message = cursor_.done() > 0 ? &rest : &call_.message;
        const int flags = (call_.flags & ~MSG_WAITALL) | MSG_DONTWAIT;
        const size_t now =
            HAWSER_TRY(base::from_syscall(call_.way == Way::in ? ::rrecvmsg(rsocket_, message, flags)
                                                               : ::rsendmsg(rsocket_, message, flags)));
        cursor_.advance(peeks() ? 0 : std::min(now, cursor_.left()));
        uncounted_ = peeks() || now > cursor_.done() ? now - cursor_.done() : 0;
        return now;
    }

    [[nodiscard]] bool is_enough() const {
        const size_t size = cursor_.done() + cursor_.left();
        if (moved() >= size || call_.way == Way::out) {
            return moved() >= size;
        }
        const bool wants_all = (call_.flags & MSG_WAITALL) != 0;
        return (!wants_all && !low_water_was_set) ||
               kernel_option(call_.fd, SOL_SOCKET, SO_TYPE) != SOCK_STREAM ||
               (!wants_all &&
                moved() >= static_cast<size_t>(kernel_option(call_.fd, SOL_SOCKET, SO_RCVLOWAT)));
    }

    // Poll can't tell when a peek has more bytes, or when a low-water mark has been made up.
    base::Status wait() {
        return await(call_.fd, call_.way, blocking_, moved() > 0,
                     moved() > 0 && call_.way == Way::in && (peeks() || low_water_was_set));
    }

    const TransferCall& call_;
    Cursor cursor_;
    BlockingCall blocking_;
    int rsocket_ = -1;
    size_t uncounted_ = 0;  // what a peek has seen, or the part of a datagram that did not fit
};

}  // namespace

ssize_t transfer(const TransferCall& call) {
    const int saved = errno;
    const std::optional<base::Result<size_t>> moved = RsocketTransfer{call}.run();
    errno = saved;
    if (!moved) {
        return call.plain();
    }
    if (moved->error() == EPIPE && call.way == Way::out && (call.flags & MSG_NOSIGNAL) == 0) {
        ::pthread_kill(::pthread_self(), SIGPIPE);
    }
    return static_cast<ssize_t>(base::to_c(*moved));
}

}  // namespace hawser::preload::rsockets
