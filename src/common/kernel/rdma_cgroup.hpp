// The limits that the rdma cgroup controller puts on this process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace hawser::kernel {

struct CgroupCount {
    std::string device;
    std::string resource;  // "hca_handle", an open device, or "hca_object", anything made on one
    uint32_t number = 0;
};

struct CgroupLimit {
    std::string folder;
    CgroupCount most;
    uint32_t used = 0;

    [[nodiscard]] uint32_t room() const { return used < most.number ? most.number - used : 0; }
};

// Those of this process's cgroup and of the ones above it, as far as they are mounted here.
std::vector<CgroupLimit> read_cgroup_limits();

// Reads rdma.max or rdma.current, and leaves out what is "max".
std::vector<CgroupCount> parse_cgroup_counts(const std::string& text);

struct CgroupPlace {
    bool version_1 = false;
    std::string path;
};

// Where /proc/self/cgroup puts this process in the hierarchy that has the rdma controller.
std::optional<CgroupPlace> parse_cgroup_place(const std::string& text);

}  // namespace hawser::kernel
