// A picture of this machine, as this process sees it. The rest of the folder does no I/O.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/kernel/inventory.hpp"
#include "common/kernel/network.hpp"
#include "common/kernel/rdma_cgroup.hpp"

namespace hawser::diagnose {

struct Machine {
    kernel::Inventory rdma;
    std::vector<std::string> provided;          // the devices for which libibverbs has a driver
    std::vector<std::string> stalled;           // the Soft-RoCE devices whose management QP has failed
    std::vector<kernel::Interface> interfaces;  // empty if they couldn't be read
    // By device and port, where the kernel tells: the index of its interface, or 0 if none is in this
    // namespace.
    std::map<std::pair<std::string, unsigned>, unsigned> port_interfaces;
    bool exclusive_devices = false;    // each device belongs to one network namespace
    bool soft_roce_elsewhere = false;  // Soft-RoCE's UDP socket is not in this namespace

    kernel::LockedMemory memory;
    std::vector<kernel::CgroupLimit> cgroup_limits;
    bool may_bind_privileged_ports = false;

    // Towards the peer, if there is one: the usual route, and the one by the local address's interface.
    std::optional<base::Result<kernel::Route>> route;
    std::optional<base::Result<kernel::Route>> bound_route;
};

Machine survey(const sockaddr* local = nullptr, const sockaddr* peer = nullptr);

}  // namespace hawser::diagnose
