// Chooses between the carriers: by an option or the environment, and for `any` by trying RDMA first.
#pragma once

#include "libhawser/carrier/carrier.hpp"

namespace hawser::detail {

// What the option says, or else HAWSER_CARRIER, or else rdma.
Result<Carrier> chosen_carrier(std::optional<Carrier> option, Step step) noexcept;

// For rdma or tcp. Tests put their carrier in memory here.
CarrierProvider& provider_of(Carrier carrier);

// With `any` it listens on both, at one port. May throw bad_alloc.
Result<std::unique_ptr<CarrierListener>> listen_on(Carrier carrier, const std::shared_ptr<Reactor>& reactor,
                                                   std::string_view address, const CarrierSettings& settings,
                                                   CarrierListenerUser& user);

// With `any`: when an attempt over RDMA that has had no answer makes way for TCP.
Clock::time_point rdma_attempt_ends(Clock::time_point deadline);

// With `any`: whether TCP may do better after RDMA has failed in this way.
bool tcp_may_help(const Error& why);

}  // namespace hawser::detail
