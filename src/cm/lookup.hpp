// From a name and a service to addresses: rdma_getaddrinfo.
#pragma once

#include "base/result.hpp"
#include "cm/address_info.hpp"

namespace hawser::cm {

// A negative error is the resolver's own EAI_* code.
base::Result<AddressInfo> look_up(const char* node, const char* service, const rdma_addrinfo* hints);

// The nearest errno to what look_up() returned.
int errno_of_lookup(int error);

}  // namespace hawser::cm
