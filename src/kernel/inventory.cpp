#include "kernel/inventory.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "kernel/small_file.hpp"

namespace hawser::kernel {
namespace {

// Empty if it can't be read.
std::string small_file_text(const std::string& path) {
    auto text = read_small_file(path);
    return text ? *std::move(text) : std::string{};
}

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

DeviceFile probe_device_file(const std::string& root, const std::string& name) {
    DeviceFile file{.path = "/dev/infiniband/" + name};
    const std::string path = root + file.path;
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0 ||
        ::faccessat(AT_FDCWD, path.c_str(), R_OK | W_OK, AT_EACCESS) != 0) {
        file.error = errno;
    } else if (!S_ISCHR(status.st_mode)) {
        file.error = ENOENT;
    }
    return file;
}

void add_interface_once(std::vector<std::string>& names, const std::string& name) {
    if (!name.empty() && std::find(names.begin(), names.end(), name) == names.end()) {
        names.push_back(name);
    }
}

// A GID table has up to a thousand entries, and is filled from the front.
void add_gid_interfaces(PortRecord& port, const std::string& port_path) {
    constexpr unsigned longest_gap = 8;
    for (unsigned index = 0, gap = 0; gap < longest_gap; ++index) {
        const std::string name = small_file_text(port_path + "/gid_attrs/ndevs/" + std::to_string(index));
        gap = name.empty() ? gap + 1 : 0;
        add_interface_once(port.interfaces, name);
    }
}

// IPoIB interfaces are in no GID table, but hang off the same PCI function.
void add_sibling_interfaces(PortRecord& port, const std::string& device_path) {
    const std::string siblings = device_path + "/device/net/";
    for (const std::string& name : folder_entries(siblings)) {
        if (small_file_text(siblings + name + "/dev_port") == std::to_string(port.number - 1)) {
            add_interface_once(port.interfaces, name);
        }
    }
}

// Soft iWARP names its interface nowhere in sysfs, but an iWARP port's GID starts with the MAC address.
void add_interfaces_by_mac(PortRecord& port, const std::string& device_path, const std::string& root) {
    const auto digits_in = [](const std::string& path) {
        std::string text = small_file_text(path);
        std::erase(text, ':');
        return text;
    };
    const std::string gid = digits_in(device_path + "/ports/" + std::to_string(port.number) + "/gids/0");
    const std::string folder = root + "/sys/class/net/";
    for (const std::string& name : folder_entries(folder)) {
        const std::string mac = digits_in(folder + name + "/address");
        if (mac.find_first_not_of('0') != std::string::npos && gid.starts_with(mac)) {
            add_interface_once(port.interfaces, name);
        }
    }
}

PortRecord read_port_record(const std::string& device_path, const std::string& number) {
    const std::string path = device_path + "/ports/" + number;
    const std::string state = small_file_text(path + "/state");  // "4: ACTIVE"
    PortRecord port{.number = static_cast<unsigned>(std::strtoul(number.c_str(), nullptr, 10)),
                    .state = state.substr(state.find(' ') + 1),
                    .link_layer = small_file_text(path + "/link_layer")};
    add_interface_once(port.interfaces, small_file_text(device_path + "/parent"));
    add_gid_interfaces(port, path);
    add_sibling_interfaces(port, device_path);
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

DeviceRecord read_device_record(const std::string& root, const std::string& name) {
    const std::string path = root + "/sys/class/infiniband/" + name;
    DeviceRecord device{.name = name, .iwarp = small_file_text(path + "/node_type").ends_with("RNIC")};
    device.soft_roce = !device.iwarp && path_exists(path + "/parent");
    for (const std::string& number : folder_entries(path + "/ports")) {
        PortRecord& port = device.ports.emplace_back(read_port_record(path, number));
        if (device.iwarp && port.interfaces.empty()) {
            add_interfaces_by_mac(port, path, root);
        }
    }
    if (const auto file = class_entry_for(root + "/sys/class/infiniband_verbs/", name)) {
        device.verbs_file = probe_device_file(root, *file);
    }
    device.has_ucm = class_entry_for(root + "/sys/class/infiniband_cm/", name).has_value();
    return device;
}

uint64_t status_field(const std::string& status, std::string_view label, int radix) {
    const size_t place = status.find(label);
    return place == std::string::npos ? 0 : std::strtoull(&status[place + label.size()], nullptr, radix);
}

// The kernel honours CAP_IPC_LOCK only in the first user namespace, which maps every id.
bool in_first_user_namespace() {
    const std::string map = small_file_text("/proc/self/uid_map");
    return map.empty() || map.ends_with(" 4294967295");
}

}  // namespace

Inventory read_inventory(const std::string& root) {
    const std::string classes = root + "/sys/class";
    Inventory inventory{
        .sysfs_mounted = path_exists(classes),
        .verbs_module = path_exists(classes + "/infiniband_verbs"),
        .cm_module = path_exists(classes + "/misc/rdma_cm") || path_exists(classes + "/infiniband_ucma"),
        .ib_cm_module = path_exists(root + "/sys/module/ib_cm"),
        .cm_file = probe_device_file(root, "rdma_cm"),
    };
    for (const std::string& name : folder_entries(classes + "/infiniband")) {
        inventory.devices.push_back(read_device_record(root, name));
    }
    return inventory;
}

std::vector<std::string> lower_interfaces(const std::string& interface, const std::string& root) {
    constexpr std::string_view prefix = "lower_";
    const std::string folder = root + "/sys/class/net/";
    std::vector<std::string> found{interface};
    for (size_t next = 0; next < found.size(); ++next) {
        for (const std::string& entry : folder_entries(folder + found[next])) {
            if (entry.starts_with(prefix)) {
                add_interface_once(found, entry.substr(prefix.size()));
            }
        }
    }
    found.erase(found.begin());
    return found;
}

LockedMemory read_locked_memory() {
    const std::string status = small_file_text("/proc/self/status");
    const bool exempt =
        (status_field(status, "\nCapEff:", 16) & (1U << CAP_IPC_LOCK)) != 0 && in_first_user_namespace();
    LockedMemory memory{.pinned = status_field(status, "\nVmPin:", 10) * 1024};
    rlimit limit{};
    if (!exempt && ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
        memory.limit = limit.rlim_cur;
    }
    return memory;
}

}  // namespace hawser::kernel
