// For tests of many connections. TEST_LOAD divides their numbers for a quick run.
#pragma once

#include <malloc.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iterator>

#include "support/guest.hpp"
#include "support/sanitizer.hpp"
#include "support/test.hpp"

namespace hawser::test {

inline int scaled(int full_size) {
    const char* divisor = getenv("TEST_LOAD");
    return full_size / (divisor != nullptr ? std::max(atoi(divisor), 1) : 1);
}

struct Footprint {
    static Footprint now() {
        const struct mallinfo2 heap = mallinfo2();
        std::ifstream maps{"/proc/self/maps"};
        return {heap.uordblks + heap.hblkhd, std::count(std::istreambuf_iterator<char>{maps}, {}, '\n'),
                open_descriptors()};
    }

    size_t heap;
    long mappings;
    int descriptors;
};

// `slack` is for the blocks that malloc keeps in each thread's cache, which it counts as in use.
inline void expect_flat_footprint(int cycles, size_t slack, const std::function<void()>& cycle) {
    for (int warming = 0; warming < 20; ++warming) {
        cycle();
    }
    Footprint::now();
    const Footprint before = Footprint::now();
    for (int left = scaled(cycles); left > 0; --left) {
        cycle();
    }
    Footprint after{};
    // A library thread may still be closing something.
    const bool flat = eventually([&] {
        after = Footprint::now();
        // A sanitizer maps memory of its own as it goes.
        return after.heap <= before.heap + slack &&
               (TEST_IS_SANITIZED != 0 || after.mappings <= before.mappings) &&
               after.descriptors <= before.descriptors;
    });
    printf("%d cycles: heap %zu to %zu bytes, %ld to %ld mappings, %d to %d descriptors\n", scaled(cycles),
           before.heap, after.heap, before.mappings, after.mappings, before.descriptors, after.descriptors);
    assert_true(flat);
}

}  // namespace hawser::test
