#include "cm/device.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/log.hpp"
#include "kernel/rdma_cm_commands.hpp"
#include "kernel/uverbs_objects.hpp"
#include "verbs/objects.hpp"

namespace hawser::cm {
namespace {

uint8_t clamp_to_byte(int limit) {
    return static_cast<uint8_t>(std::clamp(limit, 0, UINT8_MAX));
}

}  // namespace

Device::Device(ibv_device* listed)
    : listed_(listed),
      guid_(ibv_get_device_guid(listed)),
      index_(static_cast<uint32_t>(ibv_get_device_index(listed))) {}

bool Device::is(uint64_t guid, uint32_t index) const {
    using kernel::rdma_cm::unknown_device_index;
    if (unplugged_ || inherited_) {
        return false;
    }
    return index != unknown_device_index && index_ != unknown_device_index ? index == index_ : guid == guid_;
}

base::Status Device::open() {
    if (context_ != nullptr) {
        return {};
    }
    auto opened = HAWSER_TRY(verbs::own(ibv_open_device(listed_)));
    ibv_device_attr limits{};
    HAWSER_TRY(verbs::check(ibv_query_device(opened.get(), &limits)));
    fabrics_.assign(limits.phys_port_cnt, Fabric::unknown);
    max_responder_resources_ = clamp_to_byte(limits.max_qp_rd_atom);
    max_initiator_depth_ = clamp_to_byte(limits.max_qp_init_rd_atom);
    in_sysfs_ = ::access(listed_->dev_path, F_OK) == 0;
    context_ = opened.release();
    return {};
}

base::Status Device::ensure_default_pd() {
    if (default_pd_ == nullptr) {
        default_pd_ = HAWSER_TRY(verbs::own(ibv_alloc_pd(context_))).release();
    }
    return {};
}

base::Result<ibv_xrcd*> Device::ensure_default_xrcd() {
    if (default_xrcd_ == nullptr) {
        ibv_xrcd_init_attr wanted{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
        default_xrcd_ = ibv_open_xrcd(context_, &wanted);
        if (default_xrcd_ == nullptr) {
            return base::last_errno();
        }
    }
    return default_xrcd_;
}

base::Result<Fabric> Device::fabric_of(uint8_t port) {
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
void Device::drop_defaults() {
    if (default_pd_ != nullptr && ibv_dealloc_pd(default_pd_) == 0) {
        default_pd_ = nullptr;
    }
    if (default_xrcd_ != nullptr && ibv_close_xrcd(default_xrcd_) == 0) {
        default_xrcd_ = nullptr;
    }
}

bool Device::close_if_abandoned(bool even_if_unsure) {
    if (inherited_ || users_ > 0) {
        return false;
    }
    if (context_ == nullptr) {
        return unplugged_;
    }
    // The program may have destroyed its ids without reading that the device is going.
    if (!unplugged_ && (!in_sysfs_ || ::access(listed_->dev_path, F_OK) == 0 || errno != ENOENT)) {
        return false;
    }
    unplugged_ = true;
    return close_if_empty(even_if_unsure);
}

bool Device::close_if_empty(bool even_if_unsure) {
    drop_defaults();
    // Programs often destroy the id first and their PD or CQ after it; those calls need the context.
    const base::Result<bool> in_use = kernel::holds_verbs_objects(context_->cmd_fd);
    if (in_use ? *in_use : !even_if_unsure) {
        return false;
    }
    HAWSER_LOG(info, "closing the device %s", listed_->name);
    ibv_close_device(std::exchange(context_, nullptr));
    return true;
}

}  // namespace hawser::cm
