// Narrows the range of ephemeral ports, and has TCP use an eighth of it. Needs root.
#pragma once

#include <unistd.h>

#include <vector>

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::test {

class CrowdedPorts {
public:
    // So many connects meet one of TCP's ports 199 times in 200. Eight in a row do so once in 16 million.
    static constexpr int rounds = 40;

    CrowdedPorts() {
        shell("echo '61000 61511' >" + setting_);
        for (uint16_t port = 61000; port < 61512; port += 8) {
            SocketAddress address{"0.0.0.0", port};
            held_.push_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
            assert_ok(bind(held_.back(), address, address.length));
        }
    }
    ~CrowdedPorts() {
        for (const int fd : held_) {
            close(fd);
        }
        shell("echo '" + usual_ + "' >" + setting_);
    }
    CrowdedPorts(const CrowdedPorts&) = delete;
    CrowdedPorts& operator=(const CrowdedPorts&) = delete;

private:
    std::string setting_ = "/proc/sys/net/ipv4/ip_local_port_range";
    std::string usual_ = shell("cat " + setting_);
    std::vector<int> held_;
};

}  // namespace hawser::test
