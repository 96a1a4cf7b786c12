#include "libibcm/service_link.hpp"

#include <sys/socket.h>

#include <cstring>

#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/base/threads/cancellation.hpp"
#include "common/kernel/ibcmd_socket.hpp"
#include "libibcm/wait.hpp"

namespace hawser::ibcm {
namespace {

base::Result<base::Fd> dial(const std::string& device, base::Deadline deadline) {
    const sockaddr_un address = HAWSER_TRY(kernel::ibcmd_socket_address(device));
    base::Fd socket = HAWSER_TRY(base::Fd::adopt(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)));
    // The wait for room in the service's backlog goes in slices, since a signal restarts its clock.
    const timeval slice{1, 0};
    HAWSER_TRY(base::from_syscall(::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &slice, sizeof slice)));
    while (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
        if (errno != EAGAIN && errno != EINTR) {
            return base::Errno{errno == ENOENT || errno == ECONNREFUSED ? ENODEV : errno};
        }
        if (deadline.expired()) {
            return base::Errno{ETIMEDOUT};
        }
    }
    return socket;
}

base::Fd descriptor_in(const msghdr& message) {
    int fd = -1;
    const cmsghdr* control = CMSG_FIRSTHDR(&message);
    if (control != nullptr && control->cmsg_type == SCM_RIGHTS && control->cmsg_len >= CMSG_LEN(sizeof fd)) {
        std::memcpy(&fd, CMSG_DATA(control), sizeof fd);
    }
    return base::Fd{fd};
}

base::Result<base::Fd> receive_doorbell(int socket, base::Deadline deadline) {
    HAWSER_TRY(await_readable_despite_signals(socket, deadline));
    ucm::ServiceGreeting greeting;
    iovec part{&greeting, sizeof greeting};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr message{};
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    const ssize_t size =
        HAWSER_TRY(base::from_syscall(::recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC)));
    base::Fd doorbell = descriptor_in(message);

    if (size != sizeof greeting || greeting.magic != ucm::framing_magic) {
        return base::Errno{size == 0 ? ECONNRESET : EPROTO};
    }
    if (greeting.version != ucm::framing_version) {
        HAWSER_LOG(error, "hawser-ibcmd speaks version %u and this libibcm %u; use both from one release",
                   greeting.version, ucm::framing_version);
        return base::Errno{EPROTONOSUPPORT};
    }
    if (greeting.error != 0) {
        return base::Errno{greeting.error};
    }
    if (!doorbell) {
        return base::Errno{(message.msg_flags & MSG_CTRUNC) != 0 ? EMFILE : EPROTO};
    }
    return doorbell;
}

}  // namespace

base::Result<std::unique_ptr<ServiceLink>> ServiceLink::connect(const std::string& device) {
    const base::Deadline deadline = base::Deadline::after(patience);
    base::Fd commands = HAWSER_TRY(dial(device, deadline));
    base::Fd doorbell = HAWSER_TRY(receive_doorbell(commands.get(), deadline));
    return std::make_unique<ServiceLink>(std::move(commands), std::move(doorbell));
}

ServiceLink::ServiceLink(base::Fd commands, base::Fd doorbell)
    : commands_(std::move(commands)), doorbell_(std::move(doorbell)) {}

bool ServiceLink::lost() {
    const std::lock_guard lock{mutex_};
    return lost_;
}

base::Result<ucm::Response> ServiceLink::exchange(const ucm::ServiceRequest& request, const char* name) {
    const std::lock_guard lock{mutex_};
    if (lost_) {
        return base::Errno{ECONNRESET};
    }
    ucm::Response response;
    HAWSER_TRY(round_trip(request, response));
    // With the byte left in, every later wait for an event would spin.
    char ring = 0;
    if (response.silence_doorbell != 0 && ::recv(doorbell_.get(), &ring, 1, MSG_DONTWAIT) < 0 &&
        errno != EAGAIN) {
        give_up(errno);
    }
    HAWSER_LOG(debug, "command %s to hawser-ibcmd: %s", name,
               response.error == 0 ? "done" : base::errno_text(response.error).c_str());
    if (response.error != 0) {
        return base::Errno{response.error};
    }
    return response;
}

base::Status ServiceLink::round_trip(const ucm::ServiceRequest& request, ucm::Response& response) {
    const int socket = commands_.get();
    const bool sent = ::send(socket, &request, sizeof request, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
    if (!sent && (errno == ENOMEM || errno == ENOBUFS)) {
        return base::last_errno();  // nothing left, so the two sides are still in step
    }
    int error = ECONNRESET;
    if (sent) {
        error = await_readable_despite_signals(socket, base::Deadline::after(patience)).error();
    }
    if (error == 0 && ::recv(socket, &response, sizeof response, MSG_DONTWAIT) != sizeof response) {
        error = ECONNRESET;
    }
    if (error != 0) {
        give_up(error);
    }
    return base::Errno{error};
}

// Shutting the sockets down wakes every waiting thread, and tells a service that recovers to clean up.
void ServiceLink::give_up(int error) {
    lost_ = true;
    ::shutdown(commands_.get(), SHUT_RDWR);
    ::shutdown(doorbell_.get(), SHUT_RDWR);
    HAWSER_LOG(error, "hawser-ibcmd %s, so this device's ids are lost; close it and open it again",
               error == ETIMEDOUT ? "does not answer" : "has gone");
}

base::Status ServiceLink::await_doorbell() const {
    const base::CancelWindow window;
    char ring = 0;
    HAWSER_TRY(base::from_syscall(::recv(doorbell_.get(), &ring, 1, MSG_PEEK)));
    return {};
}

}  // namespace hawser::ibcm
