#include "common/kernel/rdma_netlink.hpp"

#include <infiniband/verbs.h>
#include <rdma/rdma_netlink.h>

#include "common/kernel/netlink.hpp"

namespace hawser::kernel {
namespace {

NetlinkRequest stack_request(int command, int flags = 0) {
    return NetlinkRequest{::nlmsg_alloc_simple(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), flags)};
}

NetlinkRequest port_request(int command, uint32_t device_index, uint32_t port) {
    NetlinkRequest request = stack_request(command);
    if (!request || ::nla_put_u32(request.get(), RDMA_NLDEV_ATTR_DEV_INDEX, device_index) < 0 ||
        ::nla_put_u32(request.get(), RDMA_NLDEV_ATTR_PORT_INDEX, port) < 0) {
        return nullptr;
    }
    return request;
}

}  // namespace

base::Result<bool> devices_are_exclusive() {
    const NetlinkReply reply = HAWSER_TRY(ask_netlink(NETLINK_RDMA, stack_request(RDMA_NLDEV_CMD_SYS_GET)));
    const nlattr* shared = ::nlmsg_find_attr(reply.get(), 0, RDMA_NLDEV_SYS_ATTR_NETNS_MODE);
    return shared != nullptr && number_in(shared) == 0;
}

base::Result<std::map<std::string, uint32_t>> device_indexes() {
    std::map<std::string, uint32_t> indexes;
    HAWSER_TRY(
        dump_netlink(NETLINK_RDMA, stack_request(RDMA_NLDEV_CMD_GET, NLM_F_DUMP), [&](nlmsghdr* entry) {
            indexes[text_in(::nlmsg_find_attr(entry, 0, RDMA_NLDEV_ATTR_DEV_NAME))] =
                number_in(::nlmsg_find_attr(entry, 0, RDMA_NLDEV_ATTR_DEV_INDEX));
        }));
    return indexes;
}

base::Result<unsigned> port_interface_index(uint32_t device_index, uint32_t port) {
    const NetlinkReply reply =
        HAWSER_TRY(ask_netlink(NETLINK_RDMA, port_request(RDMA_NLDEV_CMD_PORT_GET, device_index, port)));
    return number_in(::nlmsg_find_attr(reply.get(), 0, RDMA_NLDEV_ATTR_NDEV_INDEX));
}

bool management_qp_has_failed(uint32_t device_index, uint32_t port) {
    const uint32_t resource_id = port << 24 | 1;  // every port has a QP 1, so the kernel adds its number
    const NetlinkRequest request = port_request(RDMA_NLDEV_CMD_RES_QP_GET, device_index, port);
    if (!request || ::nla_put_u32(request.get(), RDMA_NLDEV_ATTR_RES_LQPN, resource_id) < 0) {
        return false;
    }
    const base::Result<NetlinkReply> reply = ask_netlink(NETLINK_RDMA, request);
    return reply && number_in(::nlmsg_find_attr(reply->get(), 0, RDMA_NLDEV_ATTR_RES_STATE)) == IBV_QPS_ERR;
}

}  // namespace hawser::kernel
