// Zeroed memory for a device to use. A forked child does not get it: older kernels would give the device's
// pages to the child, and copies to the parent.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <span>
#include <utility>

#include "common/base/result.hpp"

namespace hawser::verbs {

class Pages {
public:
    Pages() = default;
    Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
    Pages& operator=(Pages&& other) noexcept {
        std::swap(bytes_, other.bytes_);
        return *this;
    }
    ~Pages() {
        if (!bytes_.empty()) {
            ::munmap(bytes_.data(), bytes_.size());
        }
    }

    static base::Result<Pages> map(size_t size, int protection = PROT_READ | PROT_WRITE) {
        void* start = ::mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start == MAP_FAILED) {
            return base::Errno{ENOMEM};
        }
        ::madvise(start, size, MADV_DONTFORK);
        Pages pages;
        pages.bytes_ = {static_cast<uint8_t*>(start), size};
        return pages;
    }

    [[nodiscard]] std::span<uint8_t> bytes() const { return bytes_; }

    // For a forked child, which may have mapped something else at this address.
    void forget() { bytes_ = {}; }

private:
    std::span<uint8_t> bytes_;
};

}  // namespace hawser::verbs
