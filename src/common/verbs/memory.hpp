// Registered memory, and the addresses by which the device and its peers know it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/verbs/objects.hpp"

namespace hawser::verbs {

enum class Addressing : uint8_t {
    natural,  // the program's own addresses
    // A key works for every QP of its domain, and keys are easy to guess. So where strangers share a domain,
    // memory that a peer may reach gets a random address. A wrong guess ends the guesser's QP.
    secret,
};

struct MemoryRegion {
    static base::Result<MemoryRegion> create(ibv_pd* pd, void* start, size_t length, int access,
                                             Addressing addressing);

    // For peers, and for scatter entries other than inline ones.
    [[nodiscard]] uint64_t address_of(const void* byte) const {
        return reinterpret_cast<uintptr_t>(byte) + shift;
    }

    Owned<ibv_mr> mr;
    uint64_t shift = 0;
};

size_t page_size();

// What the kernel counts against the locked-memory limit for one registration.
size_t pinned_size(const void* start, size_t length, size_t page = page_size());

}  // namespace hawser::verbs
