// Memory that a device may read and write.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>

#include <hawser/result.hpp>

struct ibv_mr;

namespace hawser {

namespace detail {
class Registration;
}

// What peers may do with it. The local device can always read and write it.
enum class RemoteAccess { none, read, write, read_write };

// What a peer needs to read or write memory one-sidedly.
struct RemoteMemory {
    std::uint64_t address = 0;
    std::uint32_t key = 0;
};

// A view of part of a Memory.
class Slice {
public:
    Slice() = default;
    Slice(std::span<std::byte> bytes, std::uint32_t local_key) : bytes_(bytes), local_key_(local_key) {}

    [[nodiscard]] std::byte* data() const { return bytes_.data(); }
    [[nodiscard]] std::size_t size() const { return bytes_.size(); }
    [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
    [[nodiscard]] std::string_view chars() const { return Bytes{bytes_}.chars(); }
    [[nodiscard]] std::uint32_t local_key() const { return local_key_; }

    // Cut to fit, so it never reaches outside this one.
    [[nodiscard]] Slice slice(std::size_t offset, std::size_t length = SIZE_MAX) const {
        offset = std::min(offset, size());
        return {bytes_.subspan(offset, std::min(length, size() - offset)), local_key_};
    }

private:
    std::span<std::byte> bytes_;
    std::uint32_t local_key_ = 0;
};

// Made by a Device. Once it is destroyed no device touches the bytes; work that still names them
// fails and breaks its connection.
class HAWSER_API Memory {
public:
    Memory() noexcept;
    Memory(Memory&& other) noexcept;
    Memory& operator=(Memory&& other) noexcept;
    ~Memory();

    operator Slice() const& noexcept;
    operator Slice() const&& = delete;  // it would be gone before the device used it
    [[nodiscard]] Slice slice(std::size_t offset, std::size_t length = SIZE_MAX) const {
        return Slice{*this}.slice(offset, length);
    }
    [[nodiscard]] std::byte* data() const { return Slice{*this}.data(); }
    [[nodiscard]] std::size_t size() const { return Slice{*this}.size(); }

    [[nodiscard]] RemoteMemory remote() const noexcept;
    [[nodiscard]] ibv_mr* native() const noexcept;

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit Memory(std::unique_ptr<detail::Registration> registration) noexcept;

    std::unique_ptr<detail::Registration> state_;
};

}  // namespace hawser
