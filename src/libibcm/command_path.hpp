// Where a device's commands go: to the kernel's ucm device if there is one, or else to hawser-ibcmd.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <type_traits>

#include "common/kernel/ucm_device.hpp"
#include "libibcm/service_link.hpp"

namespace hawser::ibcm {

class CommandPath {
public:
    static base::Result<CommandPath> open(const std::string& device);

    // Readable while an event waits.
    [[nodiscard]] int fd() const { return service_ ? service_->doorbell() : node_.fd.get(); }

    [[nodiscard]] bool is_service() const { return service_ != nullptr; }
    [[nodiscard]] bool has_notify() const { return service_ || node_.abi_version > 4; }
    [[nodiscard]] bool lost() const { return service_ && service_->lost(); }

    // EACCES in a forked child, as from the kernel. It would steal its parent's responses, and may find
    // a lock held by a thread that it doesn't have, so ask this before taking one.
    [[nodiscard]] base::Status check_process() const {
        return base::Errno{::getpid() == process_ ? 0 : EACCES};
    }

    // Returns when an event may be waiting, or with EAGAIN if fd() is non-blocking. A cancellation point.
    [[nodiscard]] base::Status await_event() const;

    template <class Command>
    auto execute(const Command& command) const {
        return service_ ? ask_service(command) : kernel::execute(node_.fd.get(), command);
    }

private:
    template <class Command>
    base::Status ask_service(const Command& command) const {
        HAWSER_TRY(service_->exchange(kernel::ucm::flatten(command), Command::name.text));
        return {};
    }

    template <kernel::Answered Command>
    base::Result<typename Command::Reply> ask_service(const Command& command) const {
        const auto response =
            HAWSER_TRY(service_->exchange(kernel::ucm::flatten(command), Command::name.text));
        if constexpr (std::is_same_v<Command, kernel::ucm::GetEvent>) {
            std::memcpy(kernel::ucm::pointer_at(command.data), response.data,
                        std::min<size_t>(command.data_len, sizeof response.data));
            std::memcpy(kernel::ucm::pointer_at(command.info), response.info,
                        std::min<size_t>(command.info_len, sizeof response.info));
        }
        typename Command::Reply reply;
        static_assert(sizeof reply <= sizeof response.reply);
        std::memcpy(&reply, response.reply, sizeof reply);
        return reply;
    }

    pid_t process_ = ::getpid();
    kernel::ucm::DeviceNode node_{};
    std::unique_ptr<ServiceLink> service_;
};

}  // namespace hawser::ibcm
