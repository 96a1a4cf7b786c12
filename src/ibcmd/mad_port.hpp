// One descriptor on a port's MAD device.
#pragma once

#include <cstdint>
#include <string>

#include "common/base/fd.hpp"
#include "ibcmd/protocol/adapter.hpp"

namespace hawser::ibcmd {

class MadPort {
public:
    struct Packet {
        MadAddress from;
        Mad mad;
        size_t size;
    };

    // Becomes the port's one receiver of the class. EADDRINUSE if it has one already.
    static base::Result<MadPort> open_receiver(const std::string& device, uint8_t port,
                                               uint8_t management_class);
    static base::Result<MadPort> open_sender(const std::string& device, uint8_t port);

    [[nodiscard]] int fd() const { return fd_.get(); }

    // EAGAIN if none waits.
    [[nodiscard]] base::Result<Packet> receive() const;

    // On RoCE this blocks, for up to a second, while the kernel looks for the destination's MAC address.
    [[nodiscard]] base::Status send(const MadAddress& to, const Mad& mad) const;

private:
    MadPort(base::Fd fd, uint32_t agent, uint8_t port) : fd_(std::move(fd)), agent_(agent), port_(port) {}

    base::Fd fd_;
    uint32_t agent_;
    uint8_t port_;
};

}  // namespace hawser::ibcmd
