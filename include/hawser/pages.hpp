// What a batch of one-sided reads or writes names: the peer's memory, and a list of pages. See docs/pages.md.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include <hawser/memory.hpp>

namespace hawser {

namespace detail {
struct PeerOffer;
}

// Memory that the peer of one link has offered. It is cheap to copy, and is of no use on another link or once
// the offer has been withdrawn.
class HAWSER_API RemoteHandle {
public:
    RemoteHandle() noexcept = default;

    [[nodiscard]] std::uint64_t size() const noexcept;
    [[nodiscard]] RemoteAccess access() const noexcept;

private:
    friend struct detail::Access;
    explicit RemoteHandle(std::shared_ptr<const detail::PeerOffer> offer) noexcept
        : state_(std::move(offer)) {}

    std::shared_ptr<const detail::PeerOffer> state_;
};

// Byte offsets into the local and the remote memory.
struct PageRange {
    std::uint64_t local = 0;
    std::uint64_t remote = 0;
    std::uint64_t length = 0;
};

// A view of the entries of a batch. They need last only for the call that starts it.
class PageList {
public:
    static constexpr std::size_t most_entries = std::size_t{1} << 20;

    template <class Range>
        requires std::is_convertible_v<const Range&, std::span<const PageRange>>
    PageList(const Range& ranges) noexcept : ranges_(ranges) {}

    // Entry n moves page local[n] to or from page remote[n].
    PageList(std::span<const std::uint64_t> local, std::span<const std::uint64_t> remote,
             std::uint64_t page_size) noexcept
        : local_(local), remote_(remote), page_size_(page_size) {}

    [[nodiscard]] std::span<const PageRange> ranges() const noexcept { return ranges_; }
    [[nodiscard]] std::span<const std::uint64_t> local_pages() const noexcept { return local_; }
    [[nodiscard]] std::span<const std::uint64_t> remote_pages() const noexcept { return remote_; }
    [[nodiscard]] std::uint64_t page_size() const noexcept { return page_size_; }

private:
    std::span<const PageRange> ranges_;
    std::span<const std::uint64_t> local_;
    std::span<const std::uint64_t> remote_;
    std::uint64_t page_size_ = 0;
};

inline constexpr std::size_t longest_batch_note = 4096;

}  // namespace hawser
