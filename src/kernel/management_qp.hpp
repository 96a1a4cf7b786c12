// The kernel's own QP on each port, which carries every connection request and answer.
#pragma once

#include <cstdint>

namespace hawser::kernel {

// False too where the kernel won't say.
bool management_qp_has_failed(uint32_t device_index, uint32_t port);

}  // namespace hawser::kernel
