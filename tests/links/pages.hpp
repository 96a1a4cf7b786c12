// A link whose accepting end has offered memory of a group.
#pragma once

#include <numeric>

#include "cards/profiles.hpp"
#include "links/links.hpp"

namespace hawser::test {

constexpr size_t page = 4 * kib;
using PageNumbers = std::vector<uint64_t>;

inline PageNumbers in_order(size_t count) {
    PageNumbers numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

// No two of these follow each other, so none can be merged.
inline PageNumbers backwards(size_t count) {
    const PageNumbers numbers = in_order(count);
    return {numbers.rbegin(), numbers.rend()};
}

inline bool is_zero(Bytes bytes) {
    return std::ranges::equal(bytes, Data(bytes.size()));
}

inline bool has_windows() {
    return !on_iwarp() && card().windows == CardProfile::Windows::work;
}

inline LinkOptions in_group(const MemoryGroup& group, LinkOptions options = {}) {
    return options.memory(group);
}

template <class End = Messages>
struct Offered {
    explicit Offered(size_t size, MemoryGroup::Trust trust = MemoryGroup::Trust::peers)
        : client_group(trust),
          server_group(trust),
          own(*client_group.allocate(size)),
          pool(*server_group.allocate(size)),
          pair(in_group(client_group), in_group(server_group)),
          region(*pair.server.expose(pool.bytes(), RemoteAccess::read_write)) {
        *pair.server.offer(1, region);
        handle = pair.client.find_offer(1, ample).get();
    }

    MemoryGroup client_group;
    MemoryGroup server_group;
    SharedRegion own;   // the client's
    SharedRegion pool;  // the server's
    Pair<End> pair;
    Region region;
    RemoteHandle handle;
};

}  // namespace hawser::test
