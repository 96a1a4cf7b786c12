// An id stays on the port where it was bound, but a bond's failover moves its address to another.
#pragma once

#include <memory>
#include <optional>

#include "common/base/socket_address.hpp"
#include "common/kernel/bonds.hpp"
#include "librdmacm/rsocket/private_fd.hpp"
#include "librdmacm/rsocket/service/service.hpp"

namespace hawser::rsocket {

// Whether an id that is bound now would get another port than `id` has. An error if none can be bound.
// Call it in the id's network namespace.
base::Result<bool> address_has_moved(const cm::Id& id);

// Says when a socket should check its addresses. The socket's lock guards it.
class BondWatch {
public:
    // Listens to the bonds of this thread's network namespace. If there are none, it costs nothing.
    void open(const std::weak_ptr<ServiceClient>& owner);
    void start_checks(const std::weak_ptr<ServiceClient>& owner);

    // For the owner's calls of these names. `check` returns false if it must be repeated.
    void on_wake();
    template <class Check>
    void on_timer(Check&& check) {
        if (checks_.next().expired()) {
            checks_.note_check(check());
        }
        ticket_.call_at(checks_.next());
    }

private:
    base::Status enrol(const std::weak_ptr<ServiceClient>& owner);
    base::Status subscribe(const std::weak_ptr<ServiceClient>& owner);
    void plan_first_check();

    Ticket ticket_;
    std::optional<PrivateFd> link_news_;
    kernel::FailoverChecks checks_;
};

}  // namespace hawser::rsocket
