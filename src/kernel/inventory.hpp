// What sysfs, /dev and /proc say about RDMA on this machine. Reading it loads no module.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace hawser::kernel {

struct DeviceFile {
    std::string path;
    int error = 0;  // why this process can't read and write it
};

struct PortRecord {
    unsigned number = 1;
    std::string state;       // "ACTIVE", "DOWN", "INIT"...
    std::string link_layer;  // "Ethernet" or "InfiniBand"
    std::vector<std::string> interfaces;

    [[nodiscard]] bool active() const { return state.starts_with("ACTIVE"); }
};

struct DeviceRecord {
    std::string name;
    bool iwarp = false;
    bool soft_roce = false;
    bool has_ucm = false;                  // the device through which libibcm reached old kernels
    std::optional<DeviceFile> verbs_file;  // absent until ib_uverbs is loaded
    std::vector<PortRecord> ports;
};

struct Inventory {
    bool sysfs_mounted = false;
    bool verbs_module = false;
    bool cm_module = false;
    bool ib_cm_module = false;
    DeviceFile cm_file;
    std::vector<DeviceRecord> devices;
};

// `root` goes in front of /sys and /dev.
Inventory read_inventory(const std::string& root = "");

// The interfaces that a VLAN, bond or bridge stands on, at any depth.
std::vector<std::string> lower_interfaces(const std::string& interface, const std::string& root = "");

struct LockedMemory {
    std::optional<uint64_t> limit;  // in bytes; absent if none applies to this process
    uint64_t pinned = 0;
};

LockedMemory read_locked_memory();

}  // namespace hawser::kernel
