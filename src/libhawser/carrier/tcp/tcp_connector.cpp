#include "libhawser/carrier/tcp/tcp_connector.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "libhawser/address/address_list.hpp"
#include "libhawser/address/host_port.hpp"

namespace hawser::detail {

TcpConnector::TcpConnector(Reactor& reactor, ConnectSettings settings, Done done)
    : settings_(std::move(settings)),
      done_(std::move(done)),
      lookup_(reactor),
      watch_(reactor, [this] { on_answer(); }),
      next_address_(reactor, [this] { try_next(interruption(std::errc::timed_out)); }) {}

Result<> TcpConnector::start(std::string_view target, Clock::time_point deadline) {
    HAWSER_CHECK(check_ranges(settings_, Step::connect));
    if (!settings_.source.empty()) {
        source_ = HAWSER_CHECK(parse_numeric(settings_.source));
    }
    deadline_ = deadline;
    return lookup_.start(target, NameLookup::Purpose::connect,
                         [this](Result<std::vector<Address>> found) { on_addresses(std::move(found)); });
}

void TcpConnector::on_addresses(Result<std::vector<Address>> found) {
    Result<std::vector<Address>> usable = reachable_from(source_, std::move(found));
    if (!usable) {
        std::exchange(done_, {})(usable.error());
        return;
    }
    addresses_ = *std::move(usable);
    try_address();
}

void TcpConnector::try_address() {
    if (const Result<> sent = send_request(); !sent) {
        try_next(sent.error());
    } else {
        next_address_.set(end_of_turn(addresses_.size() - index_, deadline_));
    }
}

// The C library's connect() is a cancellation point.
Result<> TcpConnector::send_request() {
    const Address peer = peer_address();
    socket_ = HAWSER_CHECK(TcpSocket::open(peer.family(), source_, settings_));
    if (::syscall(SYS_connect, socket_.fd(), peer.native(), native_size(peer)) != 0 && errno != EINPROGRESS) {
        return socket_error(errno, site());
    }
    const base::Status watching = watch_.start(socket_.fd(), EPOLLOUT);
    return watching ? Result<>{} : socket_error(watching.error(), site());
}

void TcpConnector::on_answer() {
    int error = 0;
    socklen_t size = sizeof error;
    if (::getsockopt(socket_.fd(), SOL_SOCKET, SO_ERROR, &error, &size) != 0 || error != 0) {
        try_next(socket_error(error != 0 ? error : errno, site()));
    } else if (socket_.local_address() == peer_address()) {
        // The kernel chose the target's own port, on which nothing listens, and connected the socket to
        // itself.
        try_next(socket_error(ECONNREFUSED, site()));
    } else {
        watch_.stop();
        next_address_.cancel();
        std::exchange(done_, {})(std::move(socket_));
    }
}

void TcpConnector::try_next(const Error& why) {
    watch_.stop();
    next_address_.cancel();
    socket_ = {};
    if (index_ + 1 < addresses_.size()) {
        ++index_;
        try_address();
    } else {
        std::exchange(done_, {})(why);
    }
}

Error TcpConnector::interruption(std::errc why) const noexcept {
    if (addresses_.empty()) {
        return lookup_.interruption(why);
    }
    return why == std::errc::timed_out
               ? make_error(why, site(), "the request for a TCP connection got no answer",
                            "check the address, the route and any firewall")
               : interruption_error(why, site());
}

}  // namespace hawser::detail
