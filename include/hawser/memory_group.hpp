// Memory that is registered once for each device, and that many links can use. See docs/pages.md.
#pragma once

#include <memory>
#include <span>

#include <hawser/result.hpp>

namespace hawser {

namespace detail {
class GroupMember;
class GroupState;
}  // namespace detail

// Memory in a MemoryGroup. It lasts until this and every Region within it are gone, and must outlast any
// operation on it.
class HAWSER_API SharedRegion {
public:
    SharedRegion() noexcept;
    SharedRegion(SharedRegion&& other) noexcept;
    SharedRegion& operator=(SharedRegion&& other) noexcept;
    ~SharedRegion();

    // Those of a dma-buf only name it, as a GPU's pointers do: give them to one-sided calls, and never touch
    // them.
    [[nodiscard]] std::span<std::byte> bytes() const noexcept;
    [[nodiscard]] std::byte* data() const noexcept { return bytes().data(); }
    [[nodiscard]] std::size_t size() const noexcept { return bytes().size(); }

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit SharedRegion(std::unique_ptr<detail::GroupMember> member) noexcept;

    std::unique_ptr<detail::GroupMember> state_;
};

// Links join a group by LinkOptions::memory. A copy names the same group, and any thread may use it.
class HAWSER_API MemoryGroup {
public:
    // For devices that have no memory windows. There, links share the group's registrations only with
    // Trust::peers, and any of their peers can then reach all of that memory by its key.
    enum class Trust { none, peers };

    explicit MemoryGroup(Trust trust = Trust::none);  // may throw std::bad_alloc
    MemoryGroup(const MemoryGroup& other) noexcept;
    MemoryGroup& operator=(const MemoryGroup& other) noexcept;
    ~MemoryGroup();

    [[nodiscard]] Result<SharedRegion> allocate(std::size_t size) const noexcept;  // new zeroed pages

    // The program's own memory, which must not overlap any that the group has.
    [[nodiscard]] Result<SharedRegion> add(std::span<std::byte> memory) const noexcept;
    [[nodiscard]] Result<SharedRegion> add_read_only(Bytes memory) const noexcept;

    // Part of a dma-buf, such as a GPU's memory. The descriptor is duplicated.
    [[nodiscard]] Result<SharedRegion> add_dmabuf(int fd, std::uint64_t offset,
                                                  std::size_t size) const noexcept;

private:
    friend struct detail::Access;

    std::shared_ptr<detail::GroupState> state_;
};

}  // namespace hawser
