// Enhanced connection establishment: vendor options that two devices agree on while connecting.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma_abi.h>

#include "common/base/result.hpp"

namespace hawser::cm {

// A provider that knows nothing of these options is never an error.
struct Ece {
    ucma_abi_ece local{};
    ucma_abi_ece remote{};

    base::Status read_local(ibv_qp& qp);
    base::Status apply_request(ibv_qp& qp) const;
    base::Status apply_reply(ibv_qp& qp) const;

    [[nodiscard]] ucma_abi_ece answer() const { return {remote.vendor_id, local.attr_mod}; }
};

}  // namespace hawser::cm
