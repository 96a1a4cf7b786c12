#include <hawser/device.hpp>

#include <rdma/rdma_cma.h>

#include "libhawser/access.hpp"
#include "libhawser/errors/errors.hpp"
#include "libhawser/memory/domain.hpp"

namespace hawser {
namespace {

Result<Memory> as_memory(Result<std::unique_ptr<detail::Registration>> made) {
    return detail::Access::make<Memory>(HAWSER_CHECK(std::move(made)));
}

Error empty_device_error() {
    return detail::make_error(std::errc::no_such_device, {Step::register_memory},
                              "the Device was moved from");
}

}  // namespace

Device::Device(std::shared_ptr<detail::Domain> domain) noexcept : state_(std::move(domain)) {}
Device::Device(Device&& other) noexcept = default;
Device& Device::operator=(Device&& other) noexcept = default;
Device::~Device() = default;

Result<std::vector<Device>> Device::all() noexcept {
    return detail::or_out_of_memory(Step::set_up, []() -> Result<std::vector<Device>> {
        int count = 0;
        ibv_context** contexts = rdma_get_devices(&count);
        if (contexts == nullptr) {
            return detail::call_error(errno, {Step::set_up});
        }
        const std::shared_ptr<ibv_context*> list{contexts, rdma_free_devices};
        std::vector<Device> devices;
        for (ibv_context* context : std::span{contexts, static_cast<size_t>(count)}) {
            auto domain = HAWSER_CHECK(detail::Domain::open(context, detail::Domain::Kind::shared));
            domain->keep_open(list);
            devices.push_back(Device{std::move(domain)});
        }
        return devices;
    });
}

Result<Device> Device::open(std::string_view name) noexcept {
    std::vector<Device> devices = HAWSER_CHECK(all());
    for (Device& device : devices) {
        if (device.name() == name) {
            return std::move(device);
        }
    }
    char shown[IBV_SYSFS_NAME_MAX + 1] = {};
    name.copy(shown, IBV_SYSFS_NAME_MAX);
    return detail::format_error(std::errc::no_such_device, {Step::set_up},
                                "`rdma link show` lists the devices", "there is no device named \"%s\"",
                                shown);
}

std::string_view Device::name() const noexcept {
    return state_ ? ibv_get_device_name(state_->context()->device) : "";
}

bool Device::is_iwarp() const noexcept {
    return state_ && state_->context()->device->transport_type == IBV_TRANSPORT_IWARP;
}

Result<Memory> Device::allocate(std::size_t size, RemoteAccess access) const noexcept {
    if (!state_) {
        return empty_device_error();
    }
    return as_memory(state_->allocate(size, detail::local_write | detail::rights_for(access)));
}

Result<Memory> Device::register_memory(std::span<std::byte> bytes, RemoteAccess access) const noexcept {
    if (!state_) {
        return empty_device_error();
    }
    return as_memory(state_->borrow(bytes, detail::local_write | detail::rights_for(access)));
}

ibv_context* Device::native_context() const noexcept {
    return state_ ? state_->context() : nullptr;
}

ibv_pd* Device::native_pd() const noexcept {
    return state_ ? state_->pd() : nullptr;
}

}  // namespace hawser
