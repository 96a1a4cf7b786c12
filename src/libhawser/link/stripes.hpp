// Where the bytes of a strided write go: `chunk` bytes at `offset`, then a gap, and so on.
#pragma once

#include <algorithm>
#include <cstdint>

namespace hawser::detail {

struct Stripes {
    uint64_t offset = 0;
    uint64_t chunk = 0;  // 0 means no gaps
    uint64_t gap = 0;

    [[nodiscard]] bool contiguous() const { return chunk == 0 || gap == 0; }

    // The place of the writer's nth byte.
    [[nodiscard]] uint64_t place_of(uint64_t n) const {
        return offset + n + (contiguous() ? 0 : n / chunk * gap);
    }

    // How many bytes follow from there without a gap.
    [[nodiscard]] uint64_t run_from(uint64_t n) const {
        return contiguous() ? UINT64_MAX : chunk - n % chunk;
    }

    // How many of the writer's bytes fit in a block.
    [[nodiscard]] uint64_t share_of(uint64_t block_size) const {
        const uint64_t room = block_size - std::min(offset, block_size);
        return contiguous() ? room : room / (chunk + gap) * chunk + std::min(room % (chunk + gap), chunk);
    }
};

}  // namespace hawser::detail
