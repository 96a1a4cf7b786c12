// The messages that steer a block transfer. Does no I/O. See docs/wire-format.md.
#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "libhawser/fields.hpp"
#include "libhawser/link/stripes.hpp"

namespace hawser::detail {

constexpr size_t most_ring_blocks = 4096;
constexpr unsigned most_block_peers = 64;
constexpr size_t longest_header = size_t{64} << 10;
constexpr size_t longest_key = 255;
constexpr size_t longest_value = 4096;
constexpr size_t longest_note = longest_header + 32;
constexpr uint64_t largest_extent = uint64_t{1} << 48;  // of a block or a stride, so that sums can't overflow

// Text in a decoded note points into its bytes.
namespace note {

struct Hello {
    Stripes stripes;
    std::string_view header;
};

struct Welcome {
    struct Place {
        uint64_t address;
        uint32_t key;
    };

    uint64_t block_size;
    uint64_t first_sequence;
    uint64_t limit;
    std::vector<Place> places;
};

struct Refused {
    std::string_view why;
};

// Blocks numbered below the limit may be written.
struct Free {
    uint64_t limit;
};

struct Filled {
    uint64_t sequence;
    uint64_t bytes;
};

struct Finish {};

struct Control {
    std::string_view key;
    std::string_view value;
};

}  // namespace note

// The order is that of their type numbers, from 1.
using Note = std::variant<note::Hello, note::Welcome, note::Refused, note::Free, note::Filled, note::Finish,
                          note::Control>;

// Both may throw bad_alloc.
void encode_note(const Note& given, std::vector<std::byte>& into);
std::optional<Note> decode_note(ByteView bytes);

inline bool stripes_allowed(const Stripes& stripes) {
    return std::max({stripes.offset, stripes.chunk, stripes.gap}) <= largest_extent &&
           (stripes.chunk != 0 || stripes.gap == 0);
}

}  // namespace hawser::detail
