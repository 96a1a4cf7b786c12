// Enums that C programs, peers or the kernel fill in. In C such an enum holds any int. In C++, reading a
// value that needs more bits than the highest enumerator is undefined, so these go by its bytes.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#include "common/base/result.hpp"

namespace hawser::base {

template <class Enum>
uint32_t number_of(const Enum& value) {
    static_assert(sizeof value == sizeof(uint32_t));
    uint32_t number = 0;
    std::memcpy(&number, &value, sizeof number);
    return number;
}

// For a value that only the C program will read.
template <class Enum>
void set_number(Enum& value, uint32_t number) {
    static_assert(sizeof value == sizeof number);
    std::memcpy(&value, &number, sizeof number);
}

// The greatest value of an enum whose highest enumerator is `Highest`.
template <auto Highest>
constexpr auto enum_limit = static_cast<decltype(Highest)>(std::bit_ceil(uint32_t{Highest} + 1) - 1);

// EINVAL for a number that the enum can't hold. One that merely has no name passes, for the kernel to judge.
template <auto Highest, class Given>
Result<decltype(Highest)> checked_enum(const Given& given) {
    const uint32_t number = number_of(given);
    if (number > uint32_t{enum_limit<Highest>}) {
        return Errno{EINVAL};
    }
    return static_cast<decltype(Highest)>(number);
}

}  // namespace hawser::base
