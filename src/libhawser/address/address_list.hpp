// What connecting and listening do with the several addresses of one name, on any carrier.
#pragma once

#include <vector>

#include <hawser/until.hpp>

#include "libhawser/errors/errors.hpp"

namespace hawser::detail {

// Those of the source's family; all, if the source is empty. Fails if none is left.
Result<std::vector<Address>> reachable_from(const Address& source,
                                            Result<std::vector<Address>> found) noexcept;

// When an address that has not answered makes way for the next; never, for the last. `left` includes it.
Clock::time_point end_of_turn(size_t left, Clock::time_point deadline);

// Calls listen(address) for each, which returns the address that it has bound. All get the port of the first.
// An address that this host can't use is skipped; any other failure would leave a listener that only seems
// whole.
template <class Listen>
Result<Address> listen_on_each(const std::vector<Address>& addresses, Listen listen) {
    std::optional<Result<Address>> first;
    for (const Address& address : addresses) {
        const bool have_port = first && *first;
        Result<Address> bound = listen(have_port ? address.with_port((*first)->port()) : address);
        if (!bound && bound.error() != std::errc::no_such_device &&
            bound.error() != std::errc::address_not_available &&
            bound.error() != std::errc::address_family_not_supported) {
            return bound;
        }
        if (!first || (bound && !have_port)) {
            first = std::move(bound);
        }
    }
    return *first;
}

}  // namespace hawser::detail
