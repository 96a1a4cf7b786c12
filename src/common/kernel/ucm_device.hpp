// Finds and opens the ucm device, on kernels old enough to have one.
#pragma once

#include <string_view>

#include "common/base/fd.hpp"

namespace hawser::kernel::ucm {

struct DeviceNode {
    base::Fd fd;
    int abi_version;
};

// ENODEV if the kernel has none for this verbs device; EPROTONOSUPPORT if its ABI is not 4 or 5.
base::Result<DeviceNode> open_device(std::string_view verbs_name);

}  // namespace hawser::kernel::ucm
