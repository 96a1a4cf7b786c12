#include "common/kernel/uverbs_objects.hpp"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include <cstdint>
#include <cstring>

namespace hawser::kernel {
namespace {

constexpr uint32_t highest_driver_id = 63;

base::Result<uint32_t> count_handles(int command_fd, uint32_t driver, uint64_t kind) {
    uint32_t count = 0;
    uint32_t first_handle = 0;
    const ib_uverbs_attr attributes[] = {
        {.attr_id = UVERBS_ATTR_INFO_OBJECT_ID, .len = sizeof kind, .data = kind},
        {.attr_id = UVERBS_ATTR_INFO_TOTAL_HANDLES, .len = 4, .data = reinterpret_cast<uintptr_t>(&count)},
        {.attr_id = UVERBS_ATTR_INFO_HANDLES_LIST,
         .len = 4,
         .data = reinterpret_cast<uintptr_t>(&first_handle)},
    };
    alignas(8) unsigned char request[sizeof(ib_uverbs_ioctl_hdr) + sizeof attributes];
    ib_uverbs_ioctl_hdr header{};
    header.length = sizeof request;
    header.object_id = UVERBS_OBJECT_DEVICE;
    header.method_id = UVERBS_METHOD_INFO_HANDLES;
    header.num_attrs = sizeof attributes / sizeof attributes[0];
    header.driver_id = driver;
    std::memcpy(request, &header, sizeof header);
    std::memcpy(request + sizeof header, attributes, sizeof attributes);
    HAWSER_TRY(base::from_syscall(::ioctl(command_fd, RDMA_VERBS_IOCTL, request)));
    return count;
}

}  // namespace

base::Result<VerbsObjects> count_verbs_objects(int command_fd) {
    // A request must name the device's driver, which netlink no longer tells once removal has begun.
    uint32_t driver = 0;
    while (driver < highest_driver_id &&
           count_handles(command_fd, driver, UVERBS_OBJECT_PD).error() == EINVAL) {
        ++driver;
    }
    VerbsObjects objects{HAWSER_TRY(count_handles(command_fd, driver, UVERBS_OBJECT_PD))};
    for (const uint64_t kind : {UVERBS_OBJECT_CQ, UVERBS_OBJECT_COMP_CHANNEL, UVERBS_OBJECT_XRCD}) {
        // This fails for a kind that the device doesn't have.
        if (const auto count = count_handles(command_fd, driver, kind); count) {
            (kind == UVERBS_OBJECT_COMP_CHANNEL ? objects.completion_channels : objects.domains_and_queues) +=
                *count;
        }
    }
    return objects;
}

}  // namespace hawser::kernel
