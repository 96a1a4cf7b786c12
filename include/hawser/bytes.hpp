// A view of bytes that is easy to make from text or from any array of plain values.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include <hawser/export.hpp>

namespace hawser {

class Bytes : public std::span<const std::byte> {
public:
    Bytes() = default;
    Bytes(const void* start, std::size_t length) : span(static_cast<const std::byte*>(start), length) {}
    Bytes(const char* text) : Bytes(std::string_view{text}) {}  // without its NUL

    template <class Range>
        requires(requires(const Range& range) { std::span{range}; } &&
                 std::is_trivially_copyable_v<typename decltype(std::span{
                     std::declval<const Range&>()})::value_type> &&
                 !std::is_convertible_v<const Range&, const char*>)
    Bytes(const Range& range) : span(std::as_bytes(std::span{range})) {}

    // The bytes of one plain value.
    template <class T>
        requires std::is_trivially_copyable_v<T>
    static Bytes of(const T& value) {
        return {&value, sizeof value};
    }

    // Every byte, as characters.
    [[nodiscard]] std::string_view chars() const { return {reinterpret_cast<const char*>(data()), size()}; }

    // The characters before the first NUL. InfiniBand and RoCE pad private data with zeros.
    [[nodiscard]] std::string_view text() const { return chars().substr(0, chars().find('\0')); }

    // text(), with every byte that could drive a terminal written as \xNN.
    [[nodiscard]] HAWSER_API std::string printable() const;
};

}  // namespace hawser
