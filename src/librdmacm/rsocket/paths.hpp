// What follows from the kernel's search for a path to a peer. Does no I/O.
#pragma once

#include <infiniband/sa.h>
#include <rdma/rdma_cma.h>

#include <cstdint>

namespace hawser::rsocket {

// In bytes.
inline uint32_t mtu_of(const ibv_sa_path_rec& path) {
    return 128U << path.mtu;
}

// All but the port's number and, if `is_global` is set, the index of the source GID.
ibv_ah_attr address_along(const ibv_sa_path_rec& path, const ibv_port_attr& port);

// The errno of a connect that this event has ended.
int connect_error_of(rdma_cm_event_type type, int status);

}  // namespace hawser::rsocket
