// Where hawser-ibcmd listens: one SOCK_SEQPACKET Unix socket for each device that it serves.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>
#include <string>

#include "common/base/result.hpp"

namespace hawser::kernel {

inline std::string ibcmd_folder() {
    const char* setting = ::secure_getenv("HAWSER_IBCMD_DIR");
    return setting != nullptr && *setting != '\0' ? setting : "/run/hawser-ibcmd";
}

inline std::string ibcmd_socket_path(const std::string& device) {
    return ibcmd_folder() + "/" + device + ".sock";
}

inline base::Result<sockaddr_un> ibcmd_socket_address(const std::string& device) {
    const std::string path = ibcmd_socket_path(device);
    sockaddr_un address{};
    if (path.size() >= sizeof address.sun_path) {
        return base::Errno{ENAMETOOLONG};
    }
    address.sun_family = AF_UNIX;
    path.copy(address.sun_path, path.size());
    return address;
}

}  // namespace hawser::kernel
