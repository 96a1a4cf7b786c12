// For tests that a modelled card can't run as they stand.
#pragma once

#include "cards/profiles.hpp"
#include "support/test.hpp"

namespace hawser::test {

inline void need_multicast() {
    if (!card().has_multicast) {
        skip_test("this card has no multicast");
    }
}

inline void need_scarce_domains() {
    if (card().domains > 5000) {
        skip_test("this card has a protection domain for each connection");
    }
}

// librdmacm can't ask a detached card whether the program still has objects on it. So it keeps the context,
// with its descriptors, until it next lists the devices.
inline int descriptors_of_removed_device() {
    return card().detaches_at_once ? 2 : 0;
}

// For a test that makes this mistake on purpose.
inline void allow_deregistering_memory_in_use() {
    setenv("TEST_CARD_ALLOWS_DEREGISTERING", "1", 1);
}

}  // namespace hawser::test
