// Between the structs and enums of the API and those of the kernel.
#pragma once

#include <infiniband/cm_abi.h>
#include <infiniband/sa.h>

#include <cstdint>
#include <cstring>

// Public symbols of libibverbs, whose header distributions don't install.
extern "C" {
void ibv_copy_path_rec_from_kern(ibv_sa_path_rec* to, ib_user_path_rec* from);
void ibv_copy_path_rec_to_kern(ib_user_path_rec* to, ibv_sa_path_rec* from);
void ibv_copy_qp_attr_from_kern(ibv_qp_attr* to, ib_uverbs_qp_attr* from);
}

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

inline ib_user_path_rec to_kernel(ibv_sa_path_rec* path) {
    ib_user_path_rec converted{};
    if (path != nullptr) {
        ibv_copy_path_rec_to_kern(&converted, path);
    }
    return converted;
}

}  // namespace hawser::ibcm
