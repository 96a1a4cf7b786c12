#include "libhawser/address/address_list.hpp"

#include <algorithm>

namespace hawser::detail {
namespace {

// What an address gets before the next is tried, when there is no deadline to share.
constexpr std::chrono::seconds longest_turn{10};

}  // namespace

Result<std::vector<Address>> reachable_from(const Address& source,
                                            Result<std::vector<Address>> found) noexcept {
    if (!found || source.empty()) {
        return found;
    }
    const Address first = found->front();
    std::erase_if(*found, [&](const Address& address) { return address.family() != source.family(); });
    if (found->empty()) {
        return make_error(std::errc::address_family_not_supported, {Step::bind, source, first},
                          "one of the source and the target is IPv4 and the other IPv6",
                          "choose a source of the target's family");
    }
    return found;
}

Clock::time_point end_of_turn(size_t left, Clock::time_point deadline) {
    const Clock::time_point now = Clock::now();
    return left > 1 ? now + std::min<Clock::duration>((deadline - now) / static_cast<int>(left), longest_turn)
                    : Clock::time_point::max();
}

}  // namespace hawser::detail
