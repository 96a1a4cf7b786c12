#include "cli/mpa_check.hpp"

#include <netinet/in.h>
#include <poll.h>

#include <string>
#include <string_view>

#include "common/base/fd.hpp"

namespace hawser::cli {
namespace {

// RFC 5044: a key, the markers flag, revision 1, and no private data.
constexpr std::string_view mpa_request{"MPA ID Req Frame\x80\x01\0\0", 20};
constexpr std::string_view mpa_reply_key = "MPA ID Rep Frame";

socklen_t length_of(const Address& address) {
    return address.family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

bool becomes_ready(const base::Fd& socket, short events, base::Deadline deadline) {
    pollfd watch{.fd = socket.get(), .events = events};
    int ready = 0;
    do {
        ready = ::poll(&watch, 1, deadline.poll_timeout());
    } while (ready < 0 && errno == EINTR);
    return ready > 0;
}

MpaAnswer read_answer(const base::Fd& socket, base::Deadline deadline) {
    std::string answer;
    while (answer.size() < mpa_reply_key.size()) {
        if (!becomes_ready(socket, POLLIN, deadline)) {
            return answer.empty() ? MpaAnswer::silent : MpaAnswer::other_bytes;
        }
        char bytes[256];
        const ssize_t size = ::recv(socket.get(), bytes, sizeof bytes, 0);
        if (size <= 0) {
            return answer.empty() ? MpaAnswer::closed : MpaAnswer::other_bytes;
        }
        answer.append(bytes, static_cast<size_t>(size));
    }
    return answer.starts_with(mpa_reply_key) ? MpaAnswer::listener : MpaAnswer::other_bytes;
}

}  // namespace

base::Result<MpaAnswer> ask_in_mpa(const Address& local, const Address& peer, base::Deadline deadline) {
    const base::Fd socket{::socket(peer.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
    const Address source = local.with_port(0);
    if (!socket || ::bind(socket.get(), source.native(), length_of(source)) != 0 ||
        (::connect(socket.get(), peer.native(), length_of(peer)) != 0 && errno != EINPROGRESS)) {
        return base::last_errno();
    }
    if (!becomes_ready(socket, POLLOUT, deadline)) {
        return base::Errno{ETIMEDOUT};
    }
    if (::send(socket.get(), mpa_request.data(), mpa_request.size(), MSG_NOSIGNAL) < 0 &&
        errno != ECONNRESET && errno != EPIPE) {
        return base::last_errno();
    }
    return read_answer(socket, deadline);
}

}  // namespace hawser::cli
