// What this process has asked of libibverbs. Linking verbs_counts.cpp makes it count.
#pragma once

#include <set>

namespace hawser::test {

struct VerbsCounts {
    int registrations = 0;
    int posts = 0;  // calls, for the send queue
    int requests = 0;
    int signalled = 0;
    int vectors = 0;  // of the device that last got a completion queue
    std::set<int> vectors_used;
};

inline VerbsCounts verbs_counts;

}  // namespace hawser::test
