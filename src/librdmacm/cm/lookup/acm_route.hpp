// What a route from ibacm adds to the result of a look-up.
#pragma once

#include "librdmacm/cm/lookup/address_info.hpp"

namespace hawser::cm {

// Gives the entry its route and source, and puts an AF_IB twin in front, which connects with no
// address resolution at all. Does nothing without the daemon.
void add_cached_route(AddressInfo& list, bool cached_only);

}  // namespace hawser::cm
