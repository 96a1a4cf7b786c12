// Which id listens on which service ids. No service id ever has two listeners.
#pragma once

#include <cstdint>
#include <map>

#include "common/base/result.hpp"
#include "ibcmd/protocol/id_state.hpp"

namespace hawser::ibcmd {

// The service ids that equal `id` in every bit of `mask`.
struct ServiceRange {
    static constexpr uint64_t exact = ~uint64_t{0};

    [[nodiscard]] constexpr bool overlaps(ServiceRange other) const {
        return ((id ^ other.id) & mask & other.mask) == 0;
    }

    uint64_t id;
    uint64_t mask;
};

constexpr ServiceRange assigned_services{0x0200000000000000, 0xff00000000000000};
constexpr ServiceRange rdma_cm_services{0x0000000001000000, 0xffffffffff000000};
constexpr ServiceRange sdp_services{0x0000000000010000, 0xffffffffffff0000};

class Listeners {
public:
    // EBUSY if it overlaps another.
    base::Status add(ServiceRange range, Handle listener);
    ServiceRange add_assigned(Handle listener);
    void remove(ServiceRange range);

    // 0 if there is none.
    [[nodiscard]] Handle find(uint64_t service_id) const;
    [[nodiscard]] bool empty() const { return by_mask_.empty(); }

private:
    std::map<uint64_t, std::map<uint64_t, Handle>> by_mask_;
    uint64_t last_assigned_ = assigned_services.id;
};

}  // namespace hawser::ibcmd
