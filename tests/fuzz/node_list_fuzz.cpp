#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include <hawser/mesh.hpp>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    const auto nodes = hawser::parse_nodes({reinterpret_cast<const char*>(data), size});
    if (!nodes) {
        const std::string shown = nodes.error().message();
        if (!std::all_of(shown.begin(), shown.end(), [](char c) { return c >= ' ' && c <= '~'; })) {
            std::abort();
        }
        return 0;
    }
    std::string again = "\xef\xbb\xbf";
    for (const std::string& node : *nodes) {
        again.append(" ").append(node).append("\t# a node\r\n\r\n");
    }
    if (nodes->size() > 1024 || hawser::parse_nodes(again).value() != *nodes) {
        std::abort();
    }
    return 0;
}
