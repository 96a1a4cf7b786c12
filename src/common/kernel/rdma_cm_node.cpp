#include "common/kernel/rdma_cm_node.hpp"

#include <fcntl.h>
#include <rdma/rdma_cma_abi.h>
#include <rdma/rdma_netlink.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdlib>

#include "common/base/deadline.hpp"
#include "common/base/text.hpp"
#include "common/kernel/chardev.hpp"
#include "common/kernel/small_file.hpp"

extern "C" const char* ibv_get_sysfs_path();  // exported by libibverbs, but in no installed header

namespace hawser::kernel {
namespace {

constexpr std::chrono::seconds udev_patience{1};

std::optional<RdmaCmNode> read_chardev_reply(nlmsghdr* reply) {
    const nlattr* name = nlmsg_find_attr(reply, 0, RDMA_NLDEV_ATTR_CHARDEV_NAME);
    const nlattr* abi = nlmsg_find_attr(reply, 0, RDMA_NLDEV_ATTR_CHARDEV_ABI);
    const nlattr* number = nlmsg_find_attr(reply, 0, RDMA_NLDEV_ATTR_CHARDEV);
    if (name == nullptr || abi == nullptr || number == nullptr) {
        return std::nullopt;
    }
    char text[64];
    nla_strlcpy(text, name, sizeof text);
    const auto packed = static_cast<unsigned>(nla_get_u64(number));
    return RdmaCmNode{std::string{"/dev/infiniband/"} + text, static_cast<int>(nla_get_u64(abi)),
                      makedev((packed >> 8) & 0xfff, (packed & 0xff) | ((packed >> 20) << 8))};
}

std::optional<RdmaCmNode> ask_netlink_for_node() {
    const base::Result<NetlinkReply> reply = ask_for_chardev("rdma_cm");
    return reply ? read_chardev_reply(reply->get()) : std::nullopt;
}

base::Result<RdmaCmNode> ask_sysfs_for_node() {
    RdmaCmNode node;
    for (const char* folder : {"misc/rdma_cm", "infiniband_ucma"}) {
        const auto text =
            read_small_file(base::format("%s/class/%s/abi_version", ibv_get_sysfs_path(), folder));
        if (text.error() == EMFILE || text.error() == ENFILE) {
            return base::Errno{text.error()};
        }
        if (text && !text->empty()) {
            node.abi = static_cast<int>(std::strtol(text->c_str(), nullptr, 10));
            break;
        }
    }
    return node;
}

base::Result<base::Fd> open_checked(const RdmaCmNode& node) {
    base::Fd fd = HAWSER_TRY(node.open());
    struct stat facts{};
    HAWSER_TRY(base::from_syscall(::fstat(fd.get(), &facts)));
    if (!S_ISCHR(facts.st_mode) || facts.st_rdev != node.number.value_or(facts.st_rdev)) {
        return base::Errno{ENODEV};
    }
    return fd;
}

}  // namespace

base::Result<RdmaCmNode> RdmaCmNode::find() {
    std::optional<RdmaCmNode> node = ask_netlink_for_node();
    if (!node) {
        node = HAWSER_TRY(ask_sysfs_for_node());
    }
    if (node->abi < RDMA_USER_CM_MIN_ABI_VERSION || node->abi > RDMA_USER_CM_MAX_ABI_VERSION) {
        return base::Errno{EPERM};
    }
    return std::move(*node);
}

base::Result<base::Fd> RdmaCmNode::open() const {
    return base::Fd::adopt(::open(path.c_str(), O_RDWR | O_CLOEXEC));
}

base::Result<base::Fd> RdmaCmNode::open_first() {
    // Where udev makes the nodes, it may still be busy with a module that we just caused to load.
    for (const auto deadline = base::Deadline::after(udev_patience);; ::usleep(20000)) {
        base::Result<base::Fd> by_name = open_checked(*this);
        if ((by_name.error() != ENOENT && by_name.error() != ENODEV) || !number) {
            return by_name;
        }
        const RdmaCmNode alias{base::format("/dev/char/%u:%u", major(*number), minor(*number)), abi, number};
        if (base::Result<base::Fd> by_number = open_checked(alias)) {
            path = alias.path;
            return by_number;
        }
        if (deadline.expired() || ::access("/dev/char", F_OK) != 0) {
            return by_name;
        }
    }
}

}  // namespace hawser::kernel
