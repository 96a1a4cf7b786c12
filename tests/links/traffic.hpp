// Random-size, checked traffic in both directions at once.
#pragma once

#include "links/links.hpp"

namespace hawser::test {

struct Load {
    size_t total;
    size_t largest;
};

// Spawns one end's sending and receiving.
void exchange(Loop& loop, Stream& end, Load load, unsigned own_seed, unsigned peer_seed);
void exchange(Loop& loop, Messages& end, Load load, unsigned own_seed, unsigned peer_seed);

// Where the carrier allows, each end has a process to itself, so that they really run at once. No receiver
// may be "not ready".
template <class End>
LinkStats cross_traffic(const LinkOptions& options, Load load);

}  // namespace hawser::test
