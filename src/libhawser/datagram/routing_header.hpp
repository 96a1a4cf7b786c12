// The 40 bytes that a device puts before each datagram.
#pragma once

#include <infiniband/verbs.h>

#include <hawser/address.hpp>

namespace hawser::detail {

// The sender's IP address, for a datagram that came by either version of RoCE.
Address roce_sender(const ibv_grh& header);

}  // namespace hawser::detail
