#include "ibcmd/verbs_device.hpp"

#include <algorithm>
#include <bit>

#include "common/base/byte_order.hpp"
#include "common/base/fd.hpp"
#include "ibcmd/fatal_error.hpp"

namespace hawser::ibcmd {
namespace {

ibv_device* device_named(ibv_device** list, const std::string& name) {
    std::string others;
    for (; list != nullptr && *list != nullptr; ++list) {
        if (name == (*list)->name) {
            return *list;
        }
        others += std::string{others.empty() ? "" : ", "} + (*list)->name;
    }
    throw FatalError{"there is no RDMA device " + name + "; this host has " +
                     (others.empty() ? "none" : others)};
}

}  // namespace

VerbsDevice::VerbsDevice(const std::string& name) {
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list{ibv_get_device_list(nullptr),
                                                                    ibv_free_device_list};
    ibv_device* device = device_named(list.get(), name);
    if (device->transport_type != IBV_TRANSPORT_IB) {
        throw FatalError{name + " is neither InfiniBand nor RoCE, so it has no InfiniBand CM"};
    }
    context_.reset(ibv_open_device(device));
    if (!context_ || !base::set_nonblocking(fd())) {
        const int error = errno;
        throw FatalError{"can't open " + name, error};
    }
}

Adapter VerbsDevice::describe() const {
    ibv_device_attr attributes{};
    if (const int error = ibv_query_device(context_.get(), &attributes); error != 0) {
        throw FatalError{"can't query the device", error};
    }
    Adapter adapter{base::big_endian<uint64_t>(attributes.node_guid), attributes.local_ca_ack_delay};
    for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number) {
        adapter.ports.push_back(describe_port(static_cast<uint8_t>(number)));
    }
    return adapter;
}

AdapterPort VerbsDevice::describe_port(uint8_t number) const {
    ibv_port_attr attributes{};
    if (const int error = ibv_query_port(context_.get(), number, &attributes); error != 0) {
        throw FatalError{"can't query a port", error};
    }
    AdapterPort port{number, attributes.link_layer == IBV_LINK_LAYER_ETHERNET, attributes.lid,
                     attributes.lmc};
    port.needs_grh = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
    for (int index = 0; index < std::min<int>(attributes.gid_tbl_len, missing_gid_index); ++index) {
        ibv_gid_entry entry{};
        if (ibv_query_gid_ex(context_.get(), number, index, &entry, 0) == 0) {
            port.gids.push_back({std::bit_cast<Gid>(entry.gid.raw), static_cast<uint8_t>(index),
                                 entry.gid_type == IBV_GID_TYPE_ROCE_V2});
        }
    }
    for (int index = 0; index < attributes.pkey_tbl_len; ++index) {
        __be16 pkey = 0;
        const bool known = ibv_query_pkey(context_.get(), number, index, &pkey) == 0;
        port.pkeys.push_back(known ? base::big_endian(pkey) : 0);
    }
    return port;
}

void VerbsDevice::read_news() const {
    ibv_async_event event{};
    while (ibv_get_async_event(context_.get(), &event) == 0) {
        const bool fatal = event.event_type == IBV_EVENT_DEVICE_FATAL;
        ibv_ack_async_event(&event);
        if (fatal) {
            throw FatalError{"the device has failed or was removed"};
        }
    }
    if (errno != EAGAIN) {
        throw FatalError{"the device was removed"};
    }
}

}  // namespace hawser::ibcmd
