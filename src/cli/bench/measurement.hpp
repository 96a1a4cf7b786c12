// The result of one test of `hawser bench`.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.hpp"

namespace hawser::cli {

struct Percentile {
    const char* name;  // "p99"
    Seconds time;
};

struct Measurement {
    const char* test;
    size_t size = 0;  // 0 if no data moves
    uint64_t count = 0;
    Seconds time{};
    std::vector<Percentile> percentiles;  // empty if single operations are not timed

    [[nodiscard]] double per_second() const { return static_cast<double>(count) / time.count(); }
    [[nodiscard]] double bytes_per_second() const { return per_second() * static_cast<double>(size); }
};

}  // namespace hawser::cli
