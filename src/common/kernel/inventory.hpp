// What sysfs, /dev and /proc say about RDMA on this machine. Reading it loads no module.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace hawser::kernel {

struct DeviceFile {
    std::string path;
    int error = 0;  // why this process can't read and write it; ESTALE if it has another device's number
};

using Gid = std::array<unsigned char, 16>;

// RoCE has an entry for each IP address that the port serves. iWARP's one entry starts with the MAC address.
struct GidEntry {
    Gid gid{};
    std::string interface;  // its name in its own network namespace, which may not be this one
};

struct PortRecord {
    unsigned number = 1;
    std::string state;       // "ACTIVE", "DOWN", "INIT"...
    std::string link_layer;  // "Ethernet" or "InfiniBand"
    std::string interface;   // the port's own, named as in a GidEntry; empty if sysfs doesn't say
    std::vector<GidEntry> gids;
    bool roce_v1 = false;  // connections from this port use RoCE v1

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
    bool readable = false;  // if not, as when out of descriptors, the rest means nothing
    bool sysfs_mounted = false;
    bool verbs_module = false;
    bool cm_module = false;
    bool ib_cm_module = false;
    DeviceFile cm_file;
    std::vector<DeviceRecord> devices;
};

// A GID table has up to a thousand entries, each a file, and is filled from the front.
enum class GidScan { until_a_gap, whole_table };

// `root` goes in front of /sys and /dev.
Inventory read_inventory(GidScan scan = GidScan::until_a_gap, const std::string& root = "");

struct LockedMemory {
    std::optional<uint64_t> limit;  // in bytes; absent if none applies to this process
    uint64_t pinned = 0;
};

LockedMemory read_locked_memory();

bool may_bind_privileged_ports();

}  // namespace hawser::kernel
