#include <algorithm>
#include <cstdint>

#include "common/kernel/rdma_cgroup.hpp"
#include "fuzz/require.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    const std::string text{reinterpret_cast<const char*>(data), size};
    const auto counts = hawser::kernel::parse_cgroup_counts(text);
    require(counts.size() <= static_cast<size_t>(std::count(text.begin(), text.end(), '=')));
    for (const auto& count : counts) {
        require(count.resource == "hca_handle" || count.resource == "hca_object");
        require(count.device.find_first_of(" \n") == std::string::npos);
    }
    // The walk to the root relies on the leading slash.
    if (const auto place = hawser::kernel::parse_cgroup_place(text)) {
        require(place->path.starts_with('/') && place->path.find('\n') == std::string::npos);
    }
    return 0;
}
