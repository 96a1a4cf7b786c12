#include "common/kernel/rdma_cgroup.hpp"

#include <mntent.h>

#include <algorithm>

#include "common/base/scope_exit.hpp"
#include "common/base/whole_number.hpp"
#include "common/kernel/small_file.hpp"

namespace hawser::kernel {
namespace {

// Removes the first field from `rest`.
std::string_view take_field(std::string_view& rest, char separator) {
    const std::string_view field = rest.substr(0, rest.find(separator));
    rest.remove_prefix(std::min(rest.size(), field.size() + 1));
    return field;
}

std::optional<std::string> cgroup_mount_point(bool version_1) {
    FILE* mounts = ::setmntent("/proc/self/mounts", "re");
    if (mounts == nullptr) {
        return std::nullopt;
    }
    const base::ScopeExit release{[mounts] { ::endmntent(mounts); }};
    mntent mount{};
    char line[1024];
    while (::getmntent_r(mounts, &mount, line, sizeof line) != nullptr) {
        const std::string_view type = mount.mnt_type;
        if (version_1 ? type == "cgroup" && ::hasmntopt(&mount, "rdma") != nullptr : type == "cgroup2") {
            return mount.mnt_dir;
        }
    }
    return std::nullopt;
}

void add_cgroup_limits(std::vector<CgroupLimit>& limits, const std::string& folder) {
    const std::vector<CgroupCount> in_use = parse_cgroup_counts(small_file_text(folder + "/rdma.current"));
    for (CgroupCount& most : parse_cgroup_counts(small_file_text(folder + "/rdma.max"))) {
        const auto used = std::find_if(in_use.begin(), in_use.end(), [&](const CgroupCount& count) {
            return count.device == most.device && count.resource == most.resource;
        });
        limits.push_back({folder, std::move(most), used != in_use.end() ? used->number : 0});
    }
}

}  // namespace

std::vector<CgroupCount> parse_cgroup_counts(const std::string& text) {
    std::vector<CgroupCount> counts;
    for (std::string_view lines = text; !lines.empty();) {
        std::string_view line = take_field(lines, '\n');  // "mlx5_0 hca_handle=2 hca_object=max"
        const std::string_view device = take_field(line, ' ');
        while (!line.empty()) {
            std::string_view setting = take_field(line, ' ');
            const std::string_view resource = take_field(setting, '=');
            const auto number = base::whole_number<uint32_t>(setting);
            if (number && (resource == "hca_handle" || resource == "hca_object")) {
                counts.push_back({std::string{device}, std::string{resource}, *number});
            }
        }
    }
    return counts;
}

std::optional<CgroupPlace> parse_cgroup_place(const std::string& text) {
    std::optional<CgroupPlace> unified;
    for (std::string_view lines = text; !lines.empty();) {
        std::string_view line = take_field(lines, '\n');  // "7:rdma:/a", or "0::/a" for version 2
        take_field(line, ':');
        std::string_view controllers = take_field(line, ':');
        if (!line.starts_with('/')) {
            continue;
        }
        if (controllers.empty()) {
            unified = CgroupPlace{false, std::string{line}};
        }
        while (!controllers.empty()) {
            if (take_field(controllers, ',') == "rdma") {
                return CgroupPlace{true, std::string{line}};
            }
        }
    }
    return unified;
}

std::vector<CgroupLimit> read_cgroup_limits() {
    std::vector<CgroupLimit> limits;
    const auto place = parse_cgroup_place(small_file_text("/proc/self/cgroup"));
    const auto mount_point = place ? cgroup_mount_point(place->version_1) : std::nullopt;
    if (mount_point) {
        // A container often has its own cgroup at the mount point, and none of the folders in the path.
        for (std::string path = place->path; path.size() > 1; path.erase(path.rfind('/'))) {
            add_cgroup_limits(limits, *mount_point + path);
        }
        add_cgroup_limits(limits, *mount_point);
    }
    return limits;
}

}  // namespace hawser::kernel
