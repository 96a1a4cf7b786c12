// Between the structs and enums of the API and those of the kernel.
#pragma once

#include <infiniband/cm_abi.h>
#include <infiniband/sa.h>

#include <cstdint>
#include <cstring>

#include "verbs/kernel_formats.hpp"

namespace hawser::ibcm {

// Peers and C programs use values that our enums don't name, which C++ may only handle as bytes.
template <class Enum>
uint32_t number_of(const Enum& value) {
    static_assert(sizeof value == sizeof(uint32_t));
    uint32_t number = 0;
    std::memcpy(&number, &value, sizeof number);
    return number;
}

template <class Enum>
void set_number(Enum& value, uint32_t number) {
    static_assert(sizeof value == sizeof number);
    std::memcpy(&value, &number, sizeof number);
}

inline ib_user_path_rec to_kernel(const ibv_sa_path_rec* path) {
    ib_user_path_rec converted{};
    if (path != nullptr) {
        ibv_copy_path_rec_to_kern(&converted, path);
    }
    return converted;
}

}  // namespace hawser::ibcm
