// Listens with rdma_cm, and makes an RdmaConnection of each request.
#pragma once

#include "libhawser/carrier/carrier.hpp"

namespace hawser::detail {

Result<std::unique_ptr<CarrierListener>> listen_on_rdma(const std::shared_ptr<Reactor>& reactor,
                                                        std::string_view address,
                                                        const CarrierSettings& settings,
                                                        CarrierListenerUser& user);

// Whether this host has a device whose listeners take TCP's ports.
bool rdma_may_take_tcp_ports();

}  // namespace hawser::detail
