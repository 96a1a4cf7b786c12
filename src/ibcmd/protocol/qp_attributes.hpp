// The attributes that take a connection's QP to a state.
#pragma once

#include <rdma/ib_user_verbs.h>

#include "common/base/result.hpp"
#include "ibcmd/protocol/id_state.hpp"

namespace hawser::ibcmd {

// EINVAL for a target other than INIT, RTR and RTS, or if the connection doesn't know enough yet.
base::Result<ib_uverbs_qp_attr> qp_attributes(const IdState& connection, uint32_t target);

}  // namespace hawser::ibcmd
