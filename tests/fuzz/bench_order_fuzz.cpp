// An order that the bench server takes is within its limits, and survives encoding.
#include <cstdlib>

#include "cli/bench/bench_protocol.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using namespace hawser::cli;
    if (const auto order = BenchOrder::decode(std::as_bytes(std::span{data, size}))) {
        const auto again = BenchOrder::decode(order->encode());
        if (order->size > BenchOptions::largest_size || !again || again->encode() != order->encode()) {
            std::abort();
        }
    }
    return 0;
}
