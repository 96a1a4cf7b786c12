// This machine's network interfaces and routes.
#pragma once

#include <sys/socket.h>

#include <span>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace hawser::kernel {

struct Interface {
    std::string name;
    unsigned index = 0;
    bool enabled = false;
    bool carrier = false;
    bool infiniband = false;
    std::vector<sockaddr_storage> addresses;  // IPv4 and IPv6
    std::vector<std::string> lower;
};

base::Result<std::vector<Interface>> read_interfaces();

// The 4 or 16 bytes of an IP address; none for null and for other families.
std::span<const unsigned char> ip_bytes(const sockaddr* address);

// The index of the interface through which the kernel would send to `peer`. `local` may be null.
base::Result<unsigned> route_interface(const sockaddr* local, const sockaddr* peer);

}  // namespace hawser::kernel
