// Removing the card under a test's connections.
#pragma once

#include <fstream>
#include <thread>

#include "cards/needs.hpp"
#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::test {

// It ends once the process has destroyed all that it had on the device of address_b(), and that is back.
[[nodiscard]] inline std::jthread replug_second_device() {
    return std::jthread{[] { replug(on_iwarp() ? "siw0" : "rxe1"); }};
}

// The same, and it returns once the removal waits for nothing but this process.
[[nodiscard]] inline std::jthread begin_to_replug_second_device() {
    const auto verbs_devices = [] { return shell("ls /sys/class/infiniband_verbs"); };
    const std::string before = verbs_devices();
    std::jthread replugging = replug_second_device();
    assert_true(eventually([&] { return verbs_devices() != before; }));
    return replugging;
}

// The software devices' providers map each QP and CQ from the device's node.
inline int mapped_queues() {
    std::ifstream maps{"/proc/self/maps"};
    int count = 0;
    for (std::string line; std::getline(maps, line);) {
        count += line.find("/dev/infiniband/uverbs") != std::string::npos ? 1 : 0;
    }
    return count;
}

inline void expect_nothing_left_of_removed_card(int descriptors_without_devices) {
    assert_true(eventually([] { return mapped_queues() == 0; }));
    assert_true(eventually(
        [&] { return open_descriptors() <= descriptors_without_devices + descriptors_of_removed_device(); }));
}

}  // namespace hawser::test
