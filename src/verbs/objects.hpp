// Owners of libibverbs objects, and its two ways of failing as Results.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "base/result.hpp"

namespace hawser::verbs {

struct Destroy {
    void operator()(ibv_device** list) const { ibv_free_device_list(list); }
    void operator()(ibv_context* context) const { ibv_close_device(context); }
    void operator()(ibv_pd* pd) const { ibv_dealloc_pd(pd); }
    void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
    void operator()(ibv_cq* cq) const { ibv_destroy_cq(cq); }
    void operator()(ibv_qp* qp) const { ibv_destroy_qp(qp); }
    void operator()(ibv_srq* srq) const { ibv_destroy_srq(srq); }
    void operator()(ibv_mr* mr) const { ibv_dereg_mr(mr); }
    void operator()(ibv_ah* ah) const { ibv_destroy_ah(ah); }
};

template <class Object>
using Owned = std::unique_ptr<Object, Destroy>;

// For calls that return an object, or NULL and errno.
template <class Object>
base::Result<Owned<Object>> own(Object* created) {
    if (created == nullptr) {
        return base::last_errno();
    }
    return Owned<Object>{created};
}

// For calls that return 0 or an error number. Some providers return -1 and set errno instead.
inline base::Status check(int returned) {
    return returned == -1 ? base::last_errno() : base::Errno{returned < 0 ? -returned : returned};
}

}  // namespace hawser::verbs
