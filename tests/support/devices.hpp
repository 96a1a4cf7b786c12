// The devices as librdmacm has opened them, for a test that replaces their operations.
#pragma once

#include <rdma/rdma_cma.h>

#include <span>

namespace hawser::test {

// The list is never freed, so the devices stay open.
inline std::span<ibv_context*> opened_devices() {
    static int count = 0;
    static ibv_context** const list = rdma_get_devices(&count);
    return {list, static_cast<size_t>(count)};
}

}  // namespace hawser::test
