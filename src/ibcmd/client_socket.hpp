// The service's side of the Unix socket. Nothing here ever waits for a client.
#pragma once

#include <cstdint>
#include <string>

#include "common/base/fd.hpp"
#include "common/kernel/ibcmd_frames.hpp"

namespace hawser::ibcmd {

class ClientSocket {
public:
    ClientSocket(base::Fd commands, uint32_t user) : commands_(std::move(commands)), user_(user) {}

    [[nodiscard]] int fd() const { return commands_.get(); }
    [[nodiscard]] uint32_t user() const { return user_; }

    base::Status welcome();
    void turn_away(int error) const;

    // EAGAIN if none waits; any other error means that the client has left or is out of step.
    [[nodiscard]] base::Result<kernel::ucm::ServiceRequest> receive() const;
    [[nodiscard]] base::Status respond(const kernel::ucm::Response& response) const;
    void ring() const;

private:
    base::Fd commands_;
    base::Fd doorbell_;
    uint32_t user_;
};

class ServiceSocket {
public:
    // Throws if another service has the device.
    explicit ServiceSocket(const std::string& device);
    ~ServiceSocket();
    ServiceSocket(const ServiceSocket&) = delete;
    ServiceSocket& operator=(const ServiceSocket&) = delete;

    [[nodiscard]] int fd() const { return socket_.get(); }
    [[nodiscard]] base::Result<ClientSocket> accept() const;

private:
    std::string path_;
    base::Fd lock_;
    base::Fd socket_;
};

}  // namespace hawser::ibcmd
