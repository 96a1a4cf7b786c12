#include "ibcmd/client_socket.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "common/base/scope_exit.hpp"
#include "common/kernel/ibcmd_socket.hpp"
#include "ibcmd/fatal_error.hpp"

namespace hawser::ibcmd {
namespace {

constexpr int never_wait = MSG_DONTWAIT | MSG_NOSIGNAL;

[[noreturn]] void fail_on_path(const char* action, const std::string& path) {
    const int error = errno;
    throw FatalError{action + path, error};
}

// The lock, unlike the socket's file, goes away with a service that is killed.
base::Fd lock_device(const std::string& device) {
    const std::string folder = kernel::ibcmd_folder();
    if (::mkdir(folder.c_str(), 0755) != 0 && errno != EEXIST) {
        fail_on_path("can't create ", folder);
    }
    const std::string path = folder + "/" + device + ".lock";
    base::Fd lock{::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)};
    if (!lock) {
        fail_on_path("can't create ", path);
    }
    if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
        throw FatalError{"another hawser-ibcmd already serves " + device};
    }
    return lock;
}

}  // namespace

base::Status ClientSocket::welcome() {
    int ends[2];
    HAWSER_TRY(base::from_syscall(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)));
    doorbell_.reset(ends[0]);
    const base::Fd theirs{ends[1]};
    ::shutdown(doorbell_.get(), SHUT_RD);

    kernel::ucm::ServiceGreeting greeting;
    iovec part{&greeting, sizeof greeting};
    alignas(cmsghdr) char space[CMSG_SPACE(sizeof(int))] = {};
    msghdr message{};
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = space;
    message.msg_controllen = sizeof space;
    cmsghdr* control = CMSG_FIRSTHDR(&message);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof(int));
    std::memcpy(CMSG_DATA(control), &ends[1], sizeof(int));
    HAWSER_TRY(base::from_syscall(::sendmsg(fd(), &message, never_wait)));
    return {};
}

void ClientSocket::turn_away(int error) const {
    const kernel::ucm::ServiceGreeting greeting{.error = error};
    ::send(fd(), &greeting, sizeof greeting, never_wait);
}

base::Result<kernel::ucm::ServiceRequest> ClientSocket::receive() const {
    kernel::ucm::ServiceRequest request;
    iovec part{&request, sizeof request};
    msghdr message{};
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    const ssize_t size = HAWSER_TRY(base::from_syscall(::recvmsg(fd(), &message, MSG_DONTWAIT)));
    if (size != sizeof request || (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) {
        return base::Errno{size == 0 ? ECONNRESET : EPROTO};
    }
    return request;
}

base::Status ClientSocket::respond(const kernel::ucm::Response& response) const {
    HAWSER_TRY(base::from_syscall(::send(fd(), &response, sizeof response, never_wait)));
    return {};
}

// A client that can't be told of an event would wait for ever, so it is made to leave.
void ClientSocket::ring() const {
    if (::send(doorbell_.get(), "!", 1, never_wait) < 0) {
        ::shutdown(fd(), SHUT_RDWR);
    }
}

ServiceSocket::ServiceSocket(const std::string& device) : path_(kernel::ibcmd_socket_path(device)) {
    const auto address = kernel::ibcmd_socket_address(device);
    if (!address) {
        throw FatalError{"can't listen at " + path_, address.error()};
    }
    // Any user may connect, whatever mask we were started with.
    const base::ScopeExit restore_mask{[previous = ::umask(0)] { ::umask(previous); }};
    lock_ = lock_device(device);
    socket_.reset(checked(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
    ::unlink(path_.c_str());
    if (::bind(fd(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0 ||
        ::listen(fd(), SOMAXCONN) != 0) {
        fail_on_path("can't listen at ", path_);
    }
}

ServiceSocket::~ServiceSocket() {
    ::unlink(path_.c_str());
}

base::Result<ClientSocket> ServiceSocket::accept() const {
    base::Fd client = HAWSER_TRY(base::Fd::adopt(::accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC)));
    ucred peer{};
    socklen_t size = sizeof peer;
    HAWSER_TRY(base::from_syscall(::getsockopt(client.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size)));
    return ClientSocket{std::move(client), peer.uid};
}

}  // namespace hawser::ibcmd
