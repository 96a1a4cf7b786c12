// Listens on TCP, and makes a TcpConnection of each client that has sent its greeting.
#pragma once

#include "libhawser/carrier/carrier.hpp"

namespace hawser::detail {

Result<std::unique_ptr<CarrierListener>> listen_on_tcp(const std::shared_ptr<Reactor>& reactor,
                                                       std::string_view address,
                                                       const CarrierSettings& settings,
                                                       CarrierListenerUser& user);

}  // namespace hawser::detail
