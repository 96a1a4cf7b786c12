// One change of a QP's state.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include "common/base/result.hpp"

namespace hawser::verbs {

struct Transition {
    ibv_qp_attr attributes{};
    int mask = 0;

    static Transition to(ibv_qp_state state);
    static Transition from_kernel(const ib_uverbs_qp_attr& answer);

    // Takes over what a repeated move to INIT would set, which a move to RTR may carry too.
    void absorb_init(const Transition& init);

    base::Status apply(ibv_qp& qp) const;
};

}  // namespace hawser::verbs
