// What the environment and the configuration file ask for, read at the first network socket.
#pragma once

#include "preload/config.hpp"

namespace hawser::preload {

enum class Policy {
    off,
    prefer,   // the TCP-first way
    require,  // the rsocket way
};

struct Settings {
    Policy policy = Policy::prefer;
    Config config;

    // The rest is for the rsocket way.
    bool fork_mode = false;
    int send_queue = 0;  // these three: 0 leaves the library's default
    int receive_queue = 0;
    int inline_size = 0;

    // What was wrong with them, in whole sentences.
    std::vector<std::string> complaints;
};

// Reads them afresh, and logs nothing.
Settings read_settings();

// The first call reads them, and logs the complaints.
const Settings& settings();

// The policy, without reading the settings. Safe in a signal handler.
Policy expected_policy();

// Whether the kernel offered rdma_cm when first asked. Safe in a signal handler, and keeps errno.
bool host_has_rdma_cm();

}  // namespace hawser::preload
