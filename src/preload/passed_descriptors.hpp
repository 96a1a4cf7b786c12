// The descriptors in a message's SCM_RIGHTS parts.
#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

namespace hawser::preload {

// Safe for a message that the kernel has not checked yet.
template <class Visit>
void for_each_passed_descriptor(const msghdr& message, Visit visit) {
    const auto* control = static_cast<const char*>(message.msg_control);
    cmsghdr part{};
    for (size_t at = 0; control != nullptr && at + sizeof part <= message.msg_controllen;
         at += CMSG_ALIGN(part.cmsg_len)) {
        std::memcpy(&part, control + at, sizeof part);
        if (part.cmsg_len < sizeof part || part.cmsg_len > message.msg_controllen - at) {
            return;
        }
        const bool rights = part.cmsg_level == SOL_SOCKET && part.cmsg_type == SCM_RIGHTS;
        for (size_t offset = CMSG_LEN(0); rights && offset + sizeof(int) <= part.cmsg_len;
             offset += sizeof(int)) {
            int fd = -1;
            std::memcpy(&fd, control + at + offset, sizeof fd);
            visit(fd);
        }
    }
}

}  // namespace hawser::preload
