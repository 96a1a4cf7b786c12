// What the environment and the configuration file ask for, read at the first network socket.
#pragma once

#include <chrono>

#include "preload/config.hpp"

namespace hawser::preload {

enum class Policy { off, prefer, require };

struct Settings {
    Policy policy = Policy::prefer;
    bool fork_mode = false;
    bool silent = false;                      // HAWSER_LOG=off, which is stronger than leaving it unset
    std::chrono::milliseconds patience{900};  // for an answer over RDMA, when TCP could serve instead
    int send_queue = 0;                       // these three: 0 leaves the library's default
    int receive_queue = 0;
    int inline_size = 0;
    Config config;
};

const Settings& settings();

inline bool rdma_is_mandatory() {
    return settings().policy == Policy::require;
}

// Whether the kernel offered rdma_cm when first asked. Safe in a signal handler, and keeps errno.
bool host_has_rdma_cm();

}  // namespace hawser::preload
