// Entry points for multicast.
#include "librdmacm/api/entry.hpp"

using namespace hawser;
using namespace hawser::rdmacm;

HAWSER_EXPORT int rdma_join_multicast(rdma_cm_id* id, sockaddr* addr, void* context) {
    return enter_id({__func__, Step::join_multicast, id, nullptr, addr},
                    [&](cm::Id& self) { return self.join(addr, false, context); });
}

HAWSER_EXPORT int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* mc_join_attr,
                                         void* context) {
    const auto body = [&](cm::Id& self) -> base::Status {
        constexpr uint32_t known = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
        if ((mc_join_attr->comp_mask & ~known) != 0) {
            return base::Errno{ENOTSUP};
        }
        if (mc_join_attr->comp_mask != known || mc_join_attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED) {
            return base::Errno{EINVAL};
        }
        return self.join(mc_join_attr->addr,
                         mc_join_attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
    };
    return enter_id({__func__, Step::join_multicast, id}, body, mc_join_attr);
}

HAWSER_EXPORT int rdma_leave_multicast(rdma_cm_id* id, sockaddr* addr) {
    return enter_id({__func__, Step::other, id}, [&](cm::Id& self) { return self.leave(addr); });
}
