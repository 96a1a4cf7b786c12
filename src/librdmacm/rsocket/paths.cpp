#include "librdmacm/rsocket/paths.hpp"

#include <cerrno>

#include "common/base/byte_order.hpp"

namespace hawser::rsocket {

ibv_ah_attr address_along(const ibv_sa_path_rec& path, const ibv_port_attr& port) {
    const bool ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    ibv_ah_attr address{.dlid = base::big_endian(path.dlid), .sl = path.sl, .static_rate = path.rate};
    if (!ethernet) {
        address.src_path_bits = static_cast<uint8_t>(base::big_endian(path.slid) & ((1U << port.lmc) - 1));
    }
    // Virtual InfiniBand ports share a LID, and need the global header even within their subnet.
    if (ethernet || path.hop_limit > 0 || (port.flags & IBV_QPF_GRH_REQUIRED) != 0) {
        address.is_global = 1;
        address.grh = {.dgid = path.dgid,
                       .flow_label = base::big_endian(path.flow_label),
                       .hop_limit = path.hop_limit,
                       .traffic_class = path.traffic_class};
    }
    return address;
}

int connect_error_of(rdma_cm_event_type type, int status) {
    switch (type) {
        case RDMA_CM_EVENT_REJECTED:
            return ECONNREFUSED;
        case RDMA_CM_EVENT_DEVICE_REMOVAL:
            return ENODEV;
        case RDMA_CM_EVENT_DISCONNECTED:
            return ECONNRESET;
        case RDMA_CM_EVENT_ADDR_ERROR:
            return status < 0 && status != -ETIMEDOUT ? -status : EHOSTUNREACH;
        case RDMA_CM_EVENT_ROUTE_ERROR:  // no such path is EINVAL, a flushed query EINTR, a lost one EIO
            return status >= 0 || status == -EINVAL || status == -EINTR || status == -EIO ? EHOSTUNREACH
                                                                                          : -status;
        default:
            return status < 0 ? -status : EHOSTUNREACH;
    }
}

}  // namespace hawser::rsocket
