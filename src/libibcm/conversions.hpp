// Between the structs and enums of the API and those of the kernel.
#pragma once

#include <infiniband/cm_abi.h>
#include <infiniband/sa.h>

#include "common/base/c_enum.hpp"
#include "common/verbs/kernel_formats.hpp"

namespace hawser::ibcm {

using base::number_of;
using base::set_number;

inline ib_user_path_rec to_kernel(const ibv_sa_path_rec* path) {
    ib_user_path_rec converted{};
    if (path != nullptr) {
        ibv_copy_path_rec_to_kern(&converted, path);
    }
    return converted;
}

}  // namespace hawser::ibcm
