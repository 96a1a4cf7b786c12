// From a name and a service to addresses: rdma_getaddrinfo.
#pragma once

#include "common/base/result.hpp"
#include "librdmacm/cm/lookup/address_info.hpp"

namespace hawser::cm {

// A negative error is the resolver's own EAI_* code. Asking ibacm for the route can take seconds.
base::Result<AddressInfo> look_up(const char* node, const char* service, const rdma_addrinfo* hints,
                                  bool may_ask_acm = true);

// The nearest errno to what look_up() returned.
int errno_of_lookup(int error);

}  // namespace hawser::cm
