#include "common/kernel/inventory.hpp"

#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "common/base/text.hpp"
#include "common/kernel/small_file.hpp"

namespace hawser::kernel {
namespace {

struct FolderCloser {
    void operator()(DIR* folder) const { ::closedir(folder); }
};

std::vector<std::string> folder_entries(const std::string& path) {
    std::vector<std::string> names;
    if (const std::unique_ptr<DIR, FolderCloser> folder{::opendir(path.c_str())}) {
        while (const dirent* entry = ::readdir(folder.get())) {
            if (entry->d_name[0] != '.') {
                names.emplace_back(entry->d_name);
            }
        }
    }
    std::sort(names.begin(), names.end());
    return names;
}

bool path_exists(const std::string& path) {
    return ::access(path.c_str(), F_OK) == 0;
}

// `entry` is the device's folder in sysfs.
DeviceFile probe_device_file(const std::string& root, const std::string& name, const std::string& entry) {
    DeviceFile file{.path = "/dev/infiniband/" + name};
    const std::string path = root + file.path;
    const std::string number = small_file_text(entry + "/dev");
    struct stat status{};
    struct statvfs mount{};
    if (::stat(path.c_str(), &status) != 0 ||
        ::faccessat(AT_FDCWD, path.c_str(), R_OK | W_OK, AT_EACCESS) != 0) {
        file.error = errno;
    } else if (!S_ISCHR(status.st_mode)) {
        file.error = ENOENT;
    } else if (::statvfs(path.c_str(), &mount) == 0 && (mount.f_flag & ST_NODEV) != 0) {
        file.error = EPERM;
    } else if (!number.empty() &&
               number != base::format("%u:%u", major(status.st_rdev), minor(status.st_rdev))) {
        file.error = ESTALE;
    }
    return file;
}

void read_gid_table(PortRecord& port, const std::string& path, GidScan scan) {
    constexpr unsigned longest_gap = 8;
    bool has_v1 = false;
    bool has_v2 = false;
    for (unsigned index = 0, gap = 0; gap < longest_gap || scan == GidScan::whole_table; ++index) {
        const std::string number = std::to_string(index);
        const auto entry_in = [&](const char* folder) {
            return small_file_text(std::string{path}.append(folder).append(number));
        };
        GidEntry entry;
        if (::inet_pton(AF_INET6, entry_in("/gids/").c_str(), entry.gid.data()) != 1) {
            break;
        }
        gap = entry.gid == Gid{} ? gap + 1 : 0;
        if (gap == 0) {
            const std::string type = entry_in("/gid_attrs/types/");
            has_v1 = has_v1 || type.ends_with("v1");
            has_v2 = has_v2 || type.ends_with("v2");
            entry.interface = entry_in("/gid_attrs/ndevs/");
            port.gids.push_back(std::move(entry));
        }
    }
    port.roce_v1 = has_v1 && !has_v2;
}

// The interfaces of a card hang off the same PCI function.
std::string sibling_interface(const std::string& device_path, unsigned port) {
    const std::string siblings = device_path + "/device/net/";
    for (const std::string& name : folder_entries(siblings)) {
        if (small_file_text(siblings + name + "/dev_port") == std::to_string(port - 1)) {
            return name;
        }
    }
    return {};
}

PortRecord read_port_record(const std::string& root, const DeviceRecord& device, const std::string& number,
                            GidScan scan) {
    const std::string device_path = root + "/sys/class/infiniband/" + device.name;
    const std::string path = device_path + "/ports/" + number;
    const std::string state = small_file_text(path + "/state");  // "4: ACTIVE"
    PortRecord port{.number = static_cast<unsigned>(std::strtoul(number.c_str(), nullptr, 10)),
                    .state = state.substr(state.find(' ') + 1),
                    .link_layer = small_file_text(path + "/link_layer"),
                    .interface = small_file_text(device_path + "/parent")};
    read_gid_table(port, path, scan);
    if (port.interface.empty()) {
        port.interface = sibling_interface(device_path, port.number);
    }
    if (port.interface.empty() && !port.gids.empty()) {
        port.interface = port.gids[0].interface;
    }
    // This file exists only where someone has made its folder, as one must to change the default.
    const std::string mode =
        root + "/sys/kernel/config/rdma_cm/" + device.name + "/ports/" + number + "/default_roce_mode";
    port.roce_v1 = !device.iwarp && port.link_layer == "Ethernet" &&
                   (port.roce_v1 || small_file_text(mode).ends_with("v1"));
    return port;
}

std::optional<std::string> class_entry_for(const std::string& folder, const std::string& device) {
    for (const std::string& entry : folder_entries(folder)) {
        if (small_file_text(folder + entry + "/ibdev") == device) {
            return entry;
        }
    }
    return std::nullopt;
}

DeviceRecord read_device_record(const std::string& root, const std::string& name, GidScan scan) {
    const std::string path = root + "/sys/class/infiniband/" + name;
    DeviceRecord device{.name = name, .iwarp = small_file_text(path + "/node_type").ends_with("RNIC")};
    device.soft_roce = !device.iwarp && path_exists(path + "/parent");
    for (const std::string& number : folder_entries(path + "/ports")) {
        device.ports.push_back(read_port_record(root, device, number, scan));
    }
    const std::string verbs_class = root + "/sys/class/infiniband_verbs/";
    if (const auto file = class_entry_for(verbs_class, name)) {
        device.verbs_file = probe_device_file(root, *file, verbs_class + *file);
    }
    device.has_ucm = class_entry_for(root + "/sys/class/infiniband_cm/", name).has_value();
    return device;
}

uint64_t status_field(const std::string& status, std::string_view label, int radix) {
    const size_t place = status.find(label);
    return place == std::string::npos ? 0 : std::strtoull(&status[place + label.size()], nullptr, radix);
}

// The RDMA stack honours a capability only in the first user namespace, which maps every id.
bool has_capability(const std::string& status, unsigned capability) {
    const std::string map = small_file_text("/proc/self/uid_map");
    return (status_field(status, "\nCapEff:", 16) & (1U << capability)) != 0 &&
           (map.empty() || map.ends_with(" 4294967295"));
}

}  // namespace

Inventory read_inventory(GidScan scan, const std::string& root) {
    const std::string classes = root + "/sys/class";
    const std::unique_ptr<DIR, FolderCloser> folder{::opendir(classes.c_str())};
    Inventory inventory{
        .readable = folder != nullptr || errno == ENOENT,
        .sysfs_mounted = path_exists(classes),
        .verbs_module = path_exists(classes + "/infiniband_verbs"),
        .cm_module = path_exists(classes + "/misc/rdma_cm") || path_exists(classes + "/infiniband_ucma"),
        .ib_cm_module = path_exists(root + "/sys/module/ib_cm"),
        .cm_file = probe_device_file(root, "rdma_cm", classes + "/misc/rdma_cm"),
    };
    for (const std::string& name : folder_entries(classes + "/infiniband")) {
        inventory.devices.push_back(read_device_record(root, name, scan));
    }
    return inventory;
}

LockedMemory read_locked_memory() {
    const std::string status = small_file_text("/proc/self/status");
    const bool exempt = has_capability(status, CAP_IPC_LOCK);
    LockedMemory memory{.pinned = status_field(status, "\nVmPin:", 10) * 1024};
    rlimit limit{};
    if (!exempt && ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
        memory.limit = limit.rlim_cur;
    }
    return memory;
}

bool may_bind_privileged_ports() {
    return has_capability(small_file_text("/proc/self/status"), CAP_NET_BIND_SERVICE);
}

}  // namespace hawser::kernel
