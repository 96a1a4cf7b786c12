#include "librdmacm/cm/shared_device.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "common/base/deadline.hpp"
#include "common/base/log.hpp"
#include "common/base/threads/cancellation.hpp"
#include "common/kernel/chardev.hpp"
#include "common/kernel/rdma_cm_commands.hpp"
#include "common/kernel/uverbs_objects.hpp"
#include "common/verbs/objects.hpp"

namespace hawser::cm {
namespace {

constexpr std::chrono::seconds time_for_channels_to_go{1};

uint8_t clamp_to_byte(int limit) {
    return static_cast<uint8_t>(std::clamp(limit, 0, UINT8_MAX));
}

}  // namespace

SharedDevice::SharedDevice(ibv_device* listed)
    : listed_(listed),
      guid_(ibv_get_device_guid(listed)),
      index_(static_cast<uint32_t>(ibv_get_device_index(listed))) {}

bool SharedDevice::is(uint64_t guid, uint32_t index) const {
    using kernel::rdma_cm::unknown_device_index;
    if (unplugged_ || inherited_) {
        return false;
    }
    return index != unknown_device_index && index_ != unknown_device_index ? index == index_ : guid == guid_;
}

// libibverbs makes a new entry for a device that one listing has missed. The kernel doesn't reuse an index.
bool SharedDevice::is(ibv_device* listed) const {
    return !inherited_ &&
           (listed == listed_ || (!unplugged_ && index_ != kernel::rdma_cm::unknown_device_index &&
                                  index_ == static_cast<uint32_t>(ibv_get_device_index(listed))));
}

// A listing also misses a device whose files are out of sight, or when descriptors ran out meanwhile.
void SharedDevice::find_in(std::span<ibv_device*> listing) {
    if (inherited_) {
        return;
    }
    const auto found = std::find_if(listing.begin(), listing.end(), [&](ibv_device* one) { return is(one); });
    hidden_ = found == listing.end();
    if (!hidden_) {
        listed_ = *found;
    } else if (context_ != nullptr) {
        listed_ = context_->device;
        const bool replaced = std::any_of(listing.begin(), listing.end(), [&](const ibv_device* other) {
            return std::strcmp(other->dev_path, listed_->dev_path) == 0;
        });
        if (replaced || is_removed()) {
            unplugged_ = true;
        }
    }
}

bool SharedDevice::is_removed() const {
    const bool has_index = index_ != kernel::rdma_cm::unknown_device_index;
    return unplugged_ ||
           kernel::is_removed(listed_->dev_path, has_index ? std::optional{index_} : std::nullopt);
}

base::Status SharedDevice::open() {
    if (context_ != nullptr) {
        return {};
    }
    auto opened = HAWSER_TRY(verbs::create(ibv_open_device, listed_));
    ibv_device_attr limits{};
    HAWSER_TRY(verbs::check(ibv_query_device(opened.get(), &limits)));
    traits_ = verbs::Traits::of(*opened, limits);
    fabrics_.assign(limits.phys_port_cnt, Fabric::unknown);
    max_responder_resources_ = clamp_to_byte(limits.max_qp_rd_atom);
    max_initiator_depth_ = clamp_to_byte(limits.max_qp_init_rd_atom);
    const auto objects = kernel::count_verbs_objects(opened->cmd_fd);
    provider_objects_ = objects ? objects->domains_and_queues : 0;
    waited_for_channels_ = false;
    context_ = opened.release();
    return {};
}

base::Status SharedDevice::ensure_default_pd() {
    if (default_pd_ == nullptr) {
        default_pd_ = HAWSER_TRY(verbs::create(ibv_alloc_pd, context_)).release();
    }
    return {};
}

base::Result<ibv_xrcd*> SharedDevice::ensure_default_xrcd() {
    if (default_xrcd_ == nullptr) {
        ibv_xrcd_init_attr wanted{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
        default_xrcd_ = HAWSER_TRY(verbs::create(ibv_open_xrcd, context_, &wanted)).release();
    }
    return default_xrcd_;
}

base::Result<std::shared_ptr<ibv_pd>> SharedDevice::pooled_domain() const {
    return domains_.take(traits_, [&]() -> base::Result<std::shared_ptr<ibv_pd>> {
        return HAWSER_TRY(verbs::create(ibv_alloc_pd, context_));
    });
}

base::Result<Fabric> SharedDevice::fabric_of(uint8_t port) {
    if (port == 0 || port > fabrics_.size()) {
        return base::Errno{ENODEV};
    }
    Fabric& fabric = fabrics_[port - 1];
    if (listed_->transport_type == IBV_TRANSPORT_IWARP) {
        fabric = Fabric::iwarp;
    } else if (listed_->transport_type == IBV_TRANSPORT_IB && fabric == Fabric::unknown) {
        ibv_port_attr facts{};
        HAWSER_TRY(verbs::check(ibv_query_port(context_, port, &facts)));
        fabric = facts.link_layer == IBV_LINK_LAYER_ETHERNET ? Fabric::roce : Fabric::infiniband;
    }
    return fabric;
}

// One that still has the program's objects on it can't go, and serves the next id instead.
void SharedDevice::drop_defaults() {
    if (default_pd_ != nullptr && verbs::destroy(default_pd_)) {
        default_pd_ = nullptr;
    }
    if (default_xrcd_ != nullptr && verbs::destroy(default_xrcd_)) {
        default_xrcd_ = nullptr;
    }
}

bool SharedDevice::close_if_abandoned(bool even_if_unsure) {
    if (inherited_ || users_ > 0) {
        return false;
    }
    if (context_ == nullptr) {
        return unplugged_ || hidden_;
    }
    // The program may have destroyed its ids without reading that the device is going.
    if (!is_removed()) {
        return false;
    }
    unplugged_ = true;
    return close_if_empty(even_if_unsure);
}

// Nothing would come back to close the device later, so channels that may be on their way out get a moment.
base::Result<bool> SharedDevice::has_objects() {
    const base::Deadline limit = base::Deadline::after(time_for_channels_to_go);
    while (true) {
        const kernel::VerbsObjects objects = HAWSER_TRY(kernel::count_verbs_objects(context_->cmd_fd));
        if (objects.domains_and_queues > provider_objects_ || objects.completion_channels == 0) {
            return objects.domains_and_queues > provider_objects_;
        }
        if (waited_for_channels_ || limit.expired()) {
            return waited_for_channels_ = true;
        }
        const base::CancelShield shield;
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
}

bool SharedDevice::close_if_empty(bool even_if_unsure) {
    drop_defaults();
    // Programs often destroy the id first and their PD or CQ after it; those calls need the context.
    if (const base::Result<bool> in_use = has_objects(); in_use ? *in_use : !even_if_unsure) {
        return false;
    }
    HAWSER_LOG(info, "closing the device %s", listed_->name);
    ibv_close_device(std::exchange(context_, nullptr));
    return true;
}

}  // namespace hawser::cm
