// Integers in a fixed byte order, at any alignment.
#pragma once

#include <bit>
#include <concepts>
#include <cstring>

namespace hawser::base {

template <std::unsigned_integral T>
constexpr T swap_bytes(T value) {
    if constexpr (sizeof(T) == 8) {
        return __builtin_bswap64(value);
    } else if constexpr (sizeof(T) == 4) {
        return __builtin_bswap32(value);
    } else if constexpr (sizeof(T) == 2) {
        return __builtin_bswap16(value);
    } else {
        return value;
    }
}

// Converts either way between host and big-endian order.
template <std::unsigned_integral T>
constexpr T big_endian(T value) {
    return std::endian::native == std::endian::big ? value : swap_bytes(value);
}

template <std::unsigned_integral T>
T load_big_endian(const void* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return big_endian(value);
}

template <std::unsigned_integral T>
void store_big_endian(void* to, T value) {
    value = big_endian(value);
    std::memcpy(to, &value, sizeof value);
}

}  // namespace hawser::base
