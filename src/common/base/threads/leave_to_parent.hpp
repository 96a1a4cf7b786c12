// A fork may catch another thread in the middle of changing an object, so the child can't destroy its copy.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <memory>
#include <new>

namespace hawser::base {

// Makes a fresh object in the old one's place. What the old one owned stays reachable, or a program's
// leak checker would report it.
template <class Object>
void leave_to_parent(Object& object) noexcept {
    constexpr std::size_t size = sizeof(Object);  // NOLINT(bugprone-sizeof-expression): it may be a pointer
    struct Remains {
        const Remains* earlier;
        std::array<std::byte, size> bytes;
    };
    static std::atomic<const Remains*> latest = nullptr;
    if (auto* remains = new (std::nothrow) Remains) {
        std::memcpy(remains->bytes.data(), static_cast<const void*>(&object), size);
        remains->earlier = latest.exchange(remains);
    }
    std::construct_at(&object);
}

}  // namespace hawser::base
