// Questions to the kernel over netlink.
#pragma once

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>

#include <cstdlib>
#include <memory>
#include <span>
#include <string>

#include "common/base/result.hpp"

namespace hawser::kernel {

struct FreeNetlink {
    void operator()(nl_sock* socket) const { ::nl_socket_free(socket); }
    void operator()(nl_msg* request) const { ::nlmsg_free(request); }
    void operator()(nlmsghdr* reply) const { std::free(reply); }
};

using NetlinkRequest = std::unique_ptr<nl_msg, FreeNetlink>;
using NetlinkReply = std::unique_ptr<nlmsghdr, FreeNetlink>;
using NetlinkSocket = std::unique_ptr<nl_sock, FreeNetlink>;

inline base::Result<NetlinkSocket> send_netlink(int protocol, const NetlinkRequest& request) {
    NetlinkSocket socket{::nl_socket_alloc()};
    if (!socket || !request) {
        return base::Errno{ENOMEM};
    }
    ::nl_socket_disable_auto_ack(socket.get());
    ::nl_socket_disable_msg_peek(socket.get());
    if (::nl_connect(socket.get(), protocol) < 0 || ::nl_send_auto(socket.get(), request.get()) < 0) {
        return base::Errno{EIO};
    }
    return socket;
}

// A refusal gives the kernel's errno, which libnl's own error codes would blur.
inline base::Result<NetlinkReply> receive_netlink(const NetlinkSocket& socket, int& size) {
    sockaddr_nl sender{};
    unsigned char* bytes = nullptr;
    size = ::nl_recv(socket.get(), &sender, &bytes, nullptr);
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

inline base::Result<NetlinkReply> ask_netlink(int protocol, const NetlinkRequest& request) {
    int size = 0;
    return receive_netlink(HAWSER_TRY(send_netlink(protocol, request)), size);
}

// For a request with NLM_F_DUMP. Calls `take(nlmsghdr*)` for each entry.
template <class Take>
base::Status dump_netlink(int protocol, const NetlinkRequest& request, Take take) {
    const NetlinkSocket socket = HAWSER_TRY(send_netlink(protocol, request));
    for (;;) {
        int size = 0;
        const NetlinkReply batch = HAWSER_TRY(receive_netlink(socket, size));
        for (nlmsghdr* entry = batch.get(); ::nlmsg_ok(entry, size) != 0;
             entry = ::nlmsg_next(entry, &size)) {
            if (entry->nlmsg_type == NLMSG_DONE) {
                return {};
            }
            take(entry);
        }
    }
}

// These take null for an attribute that is absent, and then give 0 or nothing.
inline uint32_t number_in(const nlattr* attribute) {
    if (attribute == nullptr) {
        return 0;
    }
    return ::nla_len(attribute) == 1 ? ::nla_get_u8(attribute) : ::nla_get_u32(attribute);
}

inline std::string text_in(const nlattr* attribute) {
    return attribute != nullptr ? ::nla_get_string(attribute) : "";
}

inline std::span<const unsigned char> bytes_in(const nlattr* attribute) {
    if (attribute == nullptr) {
        return {};
    }
    return {static_cast<const unsigned char*>(::nla_data(attribute)),
            static_cast<size_t>(::nla_len(attribute))};
}

inline const nlattr* nested_in(const nlattr* attribute, int type) {
    return attribute != nullptr
               ? ::nla_find(static_cast<const nlattr*>(::nla_data(attribute)), ::nla_len(attribute), type)
               : nullptr;
}

}  // namespace hawser::kernel
