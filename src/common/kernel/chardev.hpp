// What the kernel says of its RDMA character devices, whatever this process can see of /dev and /sys.
#pragma once

#include <cstdint>
#include <optional>

#include "common/kernel/netlink.hpp"

namespace hawser::kernel {

// `type` is "rdma_cm", or with a device's index "uverbs". Loads the module if need be.
base::Result<NetlinkReply> ask_for_chardev(const char* type, std::optional<uint32_t> device_index = {});

// Whether the kernel has removed the device whose uverbs folder in sysfs this is, or has begun to.
// False if nothing can tell: a chroot or another mount namespace hides the files of a device that is there.
bool is_removed(const char* sysfs_folder, std::optional<uint32_t> device_index);

}  // namespace hawser::kernel
