#include "libibcm/command_path.hpp"

#include <fcntl.h>

#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/base/threads/cancellation.hpp"
#include "common/kernel/ibcmd_socket.hpp"
#include "libibcm/wait.hpp"

namespace hawser::ibcm {
namespace {

void explain_missing_service(const std::string& device, int error) {
    if (error == ENODEV) {
        HAWSER_LOG(error,
                   "libibcm finds no ucm device for %s and no service at %s; as root, start "
                   "`hawser-ibcmd --device %s` or `systemctl start hawser-ibcmd@%s`",
                   device.c_str(), kernel::ibcmd_socket_path(device).c_str(), device.c_str(), device.c_str());
    } else {
        HAWSER_LOG(error, "libibcm can't use hawser-ibcmd at %s: %s",
                   kernel::ibcmd_socket_path(device).c_str(),
                   error == EUSERS ? "it has as many clients as it allows" : base::errno_text(error).c_str());
    }
}

}  // namespace

base::Result<CommandPath> CommandPath::open(const std::string& device) {
    CommandPath endpoint;
    auto node = kernel::ucm::open_device(device);
    if (node) {
        endpoint.node_ = *std::move(node);
        return endpoint;
    }
    auto service = ServiceLink::connect(device);
    if (service) {
        endpoint.service_ = *std::move(service);
        return endpoint;
    }
    if (service.error() == ENODEV && node.error() != ENODEV) {
        return base::Errno{node.error()};
    }
    explain_missing_service(device, service.error());
    return base::Errno{service.error()};
}

base::Status CommandPath::await_event() const {
    if (service_) {
        return service_->await_doorbell();
    }
    if ((HAWSER_TRY(base::from_syscall(::fcntl(fd(), F_GETFL))) & O_NONBLOCK) != 0) {
        return expect_readable(fd());
    }
    const base::CancelWindow window;
    return await_readable(fd(), base::Deadline::never());
}

}  // namespace hawser::ibcm
