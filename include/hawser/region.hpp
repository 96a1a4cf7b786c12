// Memory that is registered with one link for as long as this object lives.
#pragma once

#include <memory>
#include <span>

#include <hawser/memory.hpp>

namespace hawser {

namespace detail {
class RegionState;
}  // namespace detail

// A region that the peer has offered, with its raw address and key.
struct RemoteRegion {
    RemoteMemory start;
    std::uint64_t size = 0;
    RemoteAccess access = RemoteAccess::none;
};

// Once it is destroyed neither the device nor the peer can touch the bytes, and its offers are
// withdrawn. It may outlive its link. Like the link, it belongs to the thread that uses the loop.
class HAWSER_API Region {
public:
    Region() noexcept;
    Region(Region&& other) noexcept;
    Region& operator=(Region&& other) noexcept;
    ~Region();

    [[nodiscard]] std::span<std::byte> bytes() const noexcept;
    [[nodiscard]] std::byte* data() const noexcept { return bytes().data(); }
    [[nodiscard]] std::size_t size() const noexcept { return bytes().size(); }

    // The raw address and key, for a program that tells its peer in its own way.
    [[nodiscard]] RemoteMemory remote() const noexcept;

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit Region(std::unique_ptr<detail::RegionState> state) noexcept;

    std::unique_ptr<detail::RegionState> state_;
};

}  // namespace hawser
