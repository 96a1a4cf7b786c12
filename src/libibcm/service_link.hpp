// The connection to hawser-ibcmd.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <string>

#include "common/base/fd.hpp"
#include "common/kernel/ibcmd_frames.hpp"

namespace hawser::ibcm {

namespace ucm = kernel::ucm;

class ServiceLink {
public:
    // The service answers at once or not at all, so one that takes this long is given up for dead.
    static constexpr std::chrono::seconds patience{10};

    // ENODEV if no service runs for the device.
    static base::Result<std::unique_ptr<ServiceLink>> connect(const std::string& device);

    ServiceLink(base::Fd commands, base::Fd doorbell);

    [[nodiscard]] int doorbell() const { return doorbell_.get(); }

    // Whether the service, and with it every id, is gone for good.
    [[nodiscard]] bool lost();

    base::Result<kernel::ucm::Response> exchange(const kernel::ucm::ServiceRequest& request,
                                                 const char* name);

    // Waits as a read of the doorbell would: O_NONBLOCK and SA_RESTART apply.
    [[nodiscard]] base::Status await_doorbell() const;

private:
    base::Status round_trip(const kernel::ucm::ServiceRequest& request, kernel::ucm::Response& response);
    void give_up(int error);

    const base::Fd commands_;
    const base::Fd doorbell_;
    std::mutex mutex_;   // one command at a time
    bool lost_ = false;  // guarded by mutex_
};

}  // namespace hawser::ibcm
