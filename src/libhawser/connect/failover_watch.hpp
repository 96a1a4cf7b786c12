// Keeps a listening id on the device that has its address. When a bond fails over to another card the
// address moves, and an id that stays behind hears nothing.
#pragma once

#include <memory>

#include "common/kernel/bonds.hpp"
#include "libhawser/connect/cm_id.hpp"

namespace hawser::detail {

class InterfaceChanges;

class FailoverWatch final : public Linked, private CmHandler {
public:
    // `listen_again` comes from the loop. It replaces the id, or leaves it empty and is called again later.
    // It must not destroy this.
    FailoverWatch(Reactor& reactor, const CmId& listener, Callback<Result<>()> listen_again);

    // Call it once the id listens. An id that is not bound to one device needs no watching.
    void start() noexcept;
    void stop() noexcept;

    // The address may be moving: call this on ADDR_CHANGE.
    void on_change() noexcept;

private:
    void on_cm_event(const CmEvent& /*event*/) override {}
    void check();
    Result<> follow_address();

    Reactor& reactor_;
    const CmId& listener_;
    Callback<Result<>()> listen_again_;
    Address address_;  // empty unless watching
    std::shared_ptr<InterfaceChanges> changes_;
    kernel::FailoverChecks checks_;
    Timer next_check_;
};

}  // namespace hawser::detail
