// A stand-in for libibverbs: InfiniBand adapters with XRC and ECE. Its functions shadow the library's.
#pragma once

#include <infiniband/verbs.h>

#include <deque>
#include <vector>

#include "common/verbs/transition.hpp"

namespace hawser::test {

struct ScriptedAdapter : ibv_device {
    uint64_t guid = 0x11;
    int index = 0;
    int open_error = 0;
    bool listed = true;
};

struct ScriptedVerbs {
    static ScriptedVerbs& get();

    // Settings.
    std::deque<ScriptedAdapter> adapters{1};
    uint32_t ece_vendor = 0;  // 0: the provider lacks ECE
    uint32_t ece_options = 0;

    // What it saw.
    std::vector<verbs::Transition> transitions;
    int open_contexts = 0;
    int live_objects = 0;
};

}  // namespace hawser::test
