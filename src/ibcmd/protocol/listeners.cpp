#include "ibcmd/protocol/listeners.hpp"

#include <algorithm>

namespace hawser::ibcmd {

base::Status Listeners::add(ServiceRange range, Handle listener) {
    for (const auto& group : by_mask_) {
        const uint64_t mask = group.first;
        const auto overlaps = [&](const auto& entry) { return range.overlaps({entry.first, mask}); };
        const bool at_least_as_narrow = (range.mask & mask) == mask;
        if (at_least_as_narrow ? group.second.contains(range.id & mask)
                               : std::any_of(group.second.begin(), group.second.end(), overlaps)) {
            return base::Errno{EBUSY};
        }
    }
    by_mask_[range.mask][range.id & range.mask] = listener;
    return {};
}

ServiceRange Listeners::add_assigned(Handle listener) {
    by_mask_[ServiceRange::exact][++last_assigned_] = listener;
    return {last_assigned_, ServiceRange::exact};
}

void Listeners::remove(ServiceRange range) {
    auto& group = by_mask_.at(range.mask);
    group.erase(range.id & range.mask);
    if (group.empty()) {
        by_mask_.erase(range.mask);
    }
}

Handle Listeners::find(uint64_t service_id) const {
    for (const auto& [mask, group] : by_mask_) {
        if (const auto found = group.find(service_id & mask); found != group.end()) {
            return found->second;
        }
    }
    return 0;
}

}  // namespace hawser::ibcmd
