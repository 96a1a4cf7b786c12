#include "common/kernel/ucm_device.hpp"

#include <fcntl.h>
#include <infiniband/cm_abi.h>

#include <cstdlib>
#include <string>

#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/kernel/small_file.hpp"

namespace hawser::kernel::ucm {
namespace {

constexpr const char* class_folder = "/sys/class/infiniband_cm";
constexpr int most_nodes = 32;

base::Result<std::string> class_attribute(const std::string& name) {
    return read_small_file(base::format("%s/%s", class_folder, name.c_str()));
}

base::Result<int> node_number(std::string_view verbs_name) {
    for (int number = 0; number < most_nodes; ++number) {
        const auto owner = class_attribute(base::format("ucm%d/ibdev", number));
        if (owner && *owner == verbs_name) {
            return number;
        }
    }
    return base::Errno{ENODEV};
}

base::Result<int> supported_abi_version() {
    const auto text = class_attribute("abi_version");
    if (!text) {
        HAWSER_LOG(info, "can't read %s/abi_version; assuming %d", class_folder, IB_USER_CM_MAX_ABI_VERSION);
        return IB_USER_CM_MAX_ABI_VERSION;
    }
    const long version = std::strtol(text->c_str(), nullptr, 10);
    if (version < IB_USER_CM_MIN_ABI_VERSION || version > IB_USER_CM_MAX_ABI_VERSION) {
        HAWSER_LOG(error, "the kernel's ucm ABI is %s; libibcm speaks 4 and 5", text->c_str());
        return base::Errno{EPROTONOSUPPORT};
    }
    return static_cast<int>(version);
}

}  // namespace

base::Result<DeviceNode> open_device(std::string_view verbs_name) {
    const std::string path = base::format("/dev/infiniband/ucm%d", HAWSER_TRY(node_number(verbs_name)));
    const int abi_version = HAWSER_TRY(supported_abi_version());
    auto fd = base::Fd::adopt(::open(path.c_str(), O_RDWR | O_CLOEXEC));
    if (!fd) {
        HAWSER_LOG(error, "can't open %s: %s", path.c_str(), base::errno_text(fd.error()).c_str());
        return base::Errno{fd.error()};
    }
    return DeviceNode{*std::move(fd), abi_version};
}

}  // namespace hawser::kernel::ucm
