// Owners of libibverbs objects, and its several ways of failing as Results.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <type_traits>

#include "common/base/result.hpp"

namespace hawser::verbs {

// For calls that return 0 or an error number. Some providers negate it, or return -1 and set errno.
inline base::Status check(int returned) {
    return returned == -1 ? base::last_errno() : base::Errno{returned < 0 ? -returned : returned};
}

// Each frees the object even if its device has been removed.
base::Status destroy(ibv_pd* pd);
base::Status destroy(ibv_xrcd* xrcd);
base::Status destroy(ibv_cq* cq);
base::Status destroy(ibv_qp* qp);
base::Status destroy(ibv_srq* srq);
base::Status destroy(ibv_mr* mr);
base::Status destroy(ibv_mw* mw);
base::Status destroy(ibv_ah* ah);

struct Destroy {
    void operator()(ibv_device** list) const { ibv_free_device_list(list); }
    void operator()(ibv_context* context) const { ibv_close_device(context); }
    void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
    void operator()(auto* object) const { static_cast<void>(destroy(object)); }
};

template <class Object>
using Owned = std::unique_ptr<Object, Destroy>;

// Whether the card has been removed without waiting for its programs.
bool is_detached(ibv_context* device);

// Why a call that began with errno at 0 has made nothing. bnxt_re refuses a size without setting errno, which
// becomes EINVAL. A removed card gives EIO, which becomes ENXIO, as rdma_cm has it. The context may be null.
base::Errno creation_error(ibv_context* context);

// For calls that return an object, or NULL and errno.
template <class Object, class Parent, class... Parameters>
base::Result<Owned<Object>> create(Object* (*call)(Parent*, Parameters...), Parent* parent,
                                   std::type_identity_t<Parameters>... arguments) {
    errno = 0;
    if (Object* const created = call(parent, arguments...)) {
        return Owned<Object>{created};
    }
    if constexpr (std::is_same_v<Parent, ibv_context>) {
        return creation_error(parent);
    } else if constexpr (std::is_same_v<Parent, ibv_pd>) {
        return creation_error(parent->context);
    } else {
        return creation_error(nullptr);
    }
}

// Whether a post that returned this error was refused because the QP is out of service.
bool refused_as_stopped(ibv_qp& qp, int returned);

// False also if the device can't be asked.
bool port_is_down(ibv_context* device, uint8_t port);

}  // namespace hawser::verbs
