#include "kernel/management_qp.hpp"

#include <infiniband/verbs.h>
#include <rdma/rdma_netlink.h>

#include "kernel/netlink.hpp"

namespace hawser::kernel {

bool management_qp_has_failed(uint32_t device_index, uint32_t port) {
    const uint32_t resource_id = port << 24 | 1;  // every port has a QP 1, so the kernel adds its number
    const NetlinkRequest request{
        ::nlmsg_alloc_simple(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_RES_QP_GET), 0)};
    if (!request || ::nla_put_u32(request.get(), RDMA_NLDEV_ATTR_DEV_INDEX, device_index) < 0 ||
        ::nla_put_u32(request.get(), RDMA_NLDEV_ATTR_PORT_INDEX, port) < 0 ||
        ::nla_put_u32(request.get(), RDMA_NLDEV_ATTR_RES_LQPN, resource_id) < 0) {
        return false;
    }
    const base::Result<NetlinkReply> reply = ask_netlink(NETLINK_RDMA, request);
    const nlattr* state = reply ? ::nlmsg_find_attr(reply->get(), 0, RDMA_NLDEV_ATTR_RES_STATE) : nullptr;
    return state != nullptr && ::nla_get_u8(state) == IBV_QPS_ERR;
}

}  // namespace hawser::kernel
