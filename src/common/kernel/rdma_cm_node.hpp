// Finding and opening the kernel's rdma_cm device.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "common/base/fd.hpp"

namespace hawser::kernel {

struct RdmaCmNode {
    std::string path = "/dev/infiniband/rdma_cm";
    int abi = 4;
    std::optional<dev_t> number;

    // Asks netlink, which also loads the module, and then sysfs. EPERM for an ABI that we don't speak.
    static base::Result<RdmaCmNode> find();

    // Opens it, making sure that it is the right device; `path` becomes the name that worked.
    base::Result<base::Fd> open_first();

    [[nodiscard]] base::Result<base::Fd> open() const;
};

}  // namespace hawser::kernel
