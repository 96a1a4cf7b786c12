// What was read as a host and a port reads the same when written out again.
#include <cstdlib>

#include "cli/host_port.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using hawser::cli::split_host_port;
    const auto first = split_host_port({reinterpret_cast<const char*>(data), size});
    if (!first || first->host.find(']') != std::string::npos) {
        return 0;
    }
    const auto second = split_host_port("[" + first->host + "]" +
                                        (first->port != 0 ? ":" + std::to_string(first->port) : ""));
    if (!second || second->host != first->host || second->port != first->port) {
        std::abort();
    }
    return 0;
}
