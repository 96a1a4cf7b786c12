// What the RDMA stack tells over netlink. Unlike sysfs, it answers for the caller's network namespace.
// Asking loads ib_core.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "common/base/result.hpp"

namespace hawser::kernel {

// Whether each device belongs to one network namespace. Fails before Linux 5.2.
base::Result<bool> devices_are_exclusive();

// The index of each device that this namespace may use, by name.
base::Result<std::map<std::string, uint32_t>> device_indexes();

// The index of the port's own interface, or 0 if it has none in this namespace.
base::Result<unsigned> port_interface_index(uint32_t device_index, uint32_t port);

// The kernel's own QP on each port carries every connection request and answer. False too where the
// kernel won't say.
bool management_qp_has_failed(uint32_t device_index, uint32_t port);

}  // namespace hawser::kernel
