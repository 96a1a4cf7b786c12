// One question to the kernel over netlink.
#pragma once

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>

#include <cstdlib>
#include <memory>

#include "base/result.hpp"

namespace hawser::kernel {

struct FreeNetlink {
    void operator()(nl_sock* socket) const { ::nl_socket_free(socket); }
    void operator()(nl_msg* request) const { ::nlmsg_free(request); }
    void operator()(nlmsghdr* reply) const { std::free(reply); }
};

using NetlinkRequest = std::unique_ptr<nl_msg, FreeNetlink>;
using NetlinkReply = std::unique_ptr<nlmsghdr, FreeNetlink>;

// A refusal gives the kernel's errno, which libnl's own error codes would blur.
inline base::Result<NetlinkReply> ask_netlink(int protocol, const NetlinkRequest& request) {
    const std::unique_ptr<nl_sock, FreeNetlink> socket{::nl_socket_alloc()};
    if (!socket) {
        return base::Errno{ENOMEM};
    }
    ::nl_socket_disable_auto_ack(socket.get());
    ::nl_socket_disable_msg_peek(socket.get());
    if (::nl_connect(socket.get(), protocol) < 0 || ::nl_send_auto(socket.get(), request.get()) < 0) {
        return base::Errno{EIO};
    }
    sockaddr_nl sender{};
    unsigned char* bytes = nullptr;
    const int size = ::nl_recv(socket.get(), &sender, &bytes, nullptr);
    NetlinkReply reply{reinterpret_cast<nlmsghdr*>(bytes)};
    if (size <= 0 || ::nlmsg_ok(reply.get(), size) == 0) {
        return base::Errno{EIO};
    }
    if (reply->nlmsg_type == NLMSG_ERROR) {
        const int error = -static_cast<const nlmsgerr*>(::nlmsg_data(reply.get()))->error;
        return base::Errno{error > 0 ? error : EIO};
    }
    return reply;
}

}  // namespace hawser::kernel
