// What ends each message of a session, so that the program's bytes stay aligned where they arrive.
#pragma once

#include <optional>

#include "libhawser/fields.hpp"

namespace hawser::detail {

struct Trailer {
    static constexpr size_t size = 17;
    static constexpr uint8_t type = 2;

    uint64_t number = 0;     // of this message, from 1; 0 if there is none
    uint64_t confirmed = 0;  // the last one that the sender's program has had
};

inline void encode_trailer(const Trailer& trailer, std::byte* to) {
    FieldWriter{to}.put(trailer.number).put(trailer.confirmed).put(Trailer::type);
}

inline std::optional<Trailer> decode_trailer(ByteView message) {
    if (message.size() < Trailer::size) {
        return std::nullopt;
    }
    FieldReader fields{message.last(Trailer::size)};
    const Trailer trailer{fields.get<uint64_t>(), fields.get<uint64_t>()};
    const bool valid =
        fields.get<uint8_t>() == Trailer::type && (trailer.number != 0 || message.size() == Trailer::size);
    return valid ? std::optional{trailer} : std::nullopt;
}

}  // namespace hawser::detail
