// Lets go of a device that is being removed while no connection is on it. librdmacm keeps a device open once
// it has been used, and only an id hears of the removal. Soft-RoCE's removal waits until the device is
// closed.
#pragma once

#include "libhawser/connect/cm_id.hpp"

namespace hawser::detail {

// Whether the kernel has no device for a new id on that address.
bool finds_no_device(Reactor& reactor, const Address& local) noexcept;

class DeviceWatch final : private CmHandler {
public:
    using Observer = Callback<void(ibv_context*)>;

    // It has ended at once if there is no device behind `local`. `on_removal` must outlive it.
    DeviceWatch(Reactor& reactor, const Address& local, Observer& on_removal);
    DeviceWatch(const DeviceWatch&) = delete;
    DeviceWatch& operator=(const DeviceWatch&) = delete;
    ~DeviceWatch();

    [[nodiscard]] const Address& local() const { return local_; }
    [[nodiscard]] bool ended() const { return !domain_; }
    [[nodiscard]] bool found_no_device() const { return found_no_device_; }
    [[nodiscard]] ibv_context* device() const { return ended() ? nullptr : id_.get()->verbs; }

private:
    void on_cm_event(const CmEvent& event) override;

    Address local_;
    Observer& on_removal_;
    CmId id_;
    std::shared_ptr<Domain> domain_;
    bool found_no_device_ = false;
};

}  // namespace hawser::detail
