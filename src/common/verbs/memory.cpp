#include "common/verbs/memory.hpp"

#include <sys/random.h>
#include <unistd.h>

namespace hawser::verbs {
namespace {

// 41 bits. The low ones stay as they are, so that the device can still use 2 MiB pages, and the high ones
// stay clear, so that no address wraps.
constexpr uint64_t secret_bits = (uint64_t{1} << 62) - (uint64_t{1} << 21);

}  // namespace

base::Result<MemoryRegion> MemoryRegion::create(ibv_pd* pd, void* start, size_t length, int access,
                                                Addressing addressing) {
    MemoryRegion region;
    if (addressing == Addressing::secret &&
        (access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)) != 0) {
        HAWSER_TRY(base::from_syscall(::getentropy(&region.shift, sizeof region.shift)));
        region.shift &= secret_bits;
    }
    region.mr =
        HAWSER_TRY(verbs::create(ibv_reg_mr_iova2, pd, start, length, region.address_of(start), access));
    return region;
}

size_t page_size() {
    return static_cast<size_t>(::sysconf(_SC_PAGESIZE));
}

size_t pinned_size(const void* start, size_t length, size_t page) {
    return (reinterpret_cast<uintptr_t>(start) % page + length + page - 1) / page * page;
}

}  // namespace hawser::verbs
