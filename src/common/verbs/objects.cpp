#include "common/verbs/objects.hpp"

#include <dlfcn.h>

#include <atomic>

namespace hawser::verbs {
namespace {

// Most cards detach from their programs on removal, and the kernel then answers every command with EIO.
// libibverbs frees an object in spite of that only if this variable is set. It has no call to set it, and
// reads RDMAV_ALLOW_DISASSOC_DESTROY only once, so the environment would be too late.
void allow_destroy_after_removal() {
    if (auto* allowed = static_cast<bool*>(::dlsym(RTLD_DEFAULT, "verbs_allow_disassociate_destroy"))) {
        std::atomic_ref{*allowed}.store(true);
    }
}

template <class Object>
base::Status destroy_with(int (*call)(Object*), Object* object) {
    const base::Status destroyed = check(call(object));
    if (destroyed.error() != EIO) {
        return destroyed;
    }
    allow_destroy_after_removal();
    return check(call(object));
}

}  // namespace

base::Status destroy(ibv_pd* pd) {
    return destroy_with(ibv_dealloc_pd, pd);
}

base::Status destroy(ibv_xrcd* xrcd) {
    return destroy_with(ibv_close_xrcd, xrcd);
}

base::Status destroy(ibv_cq* cq) {
    return destroy_with(ibv_destroy_cq, cq);
}

base::Status destroy(ibv_qp* qp) {
    return destroy_with(ibv_destroy_qp, qp);
}

base::Status destroy(ibv_srq* srq) {
    return destroy_with(ibv_destroy_srq, srq);
}

base::Status destroy(ibv_mr* mr) {
    return destroy_with(ibv_dereg_mr, mr);
}

base::Status destroy(ibv_mw* mw) {
    return destroy_with(ibv_dealloc_mw, mw);
}

base::Status destroy(ibv_ah* ah) {
    return destroy_with(ibv_destroy_ah, ah);
}

bool is_detached(ibv_context* device) {
    ibv_device_attr limits{};
    return ibv_query_device(device, &limits) == EIO;
}

base::Errno creation_error(ibv_context* context) {
    const int error = errno != 0 ? errno : EINVAL;
    return {error == EIO && context != nullptr && is_detached(context) ? ENXIO : error};
}

// Soft iWARP gives ENOTCONN, and before Linux 6.12 may not report a QP's state. cxgb4 gives EINVAL and erdma
// EIO, which can mean other things too. A closing iWARP QP is in SQD.
bool refused_as_stopped(ibv_qp& qp, int returned) {
    if (const int error = check(returned).error(); error != EINVAL && error != EIO) {
        return error == ENOTCONN;
    }
    ibv_qp_attr now{};
    ibv_qp_init_attr made{};
    const base::Status asked = check(ibv_query_qp(&qp, &now, IBV_QP_STATE, &made));
    return asked ? now.qp_state > IBV_QPS_RTS : asked.error() == EIO;
}

bool port_is_down(ibv_context* device, uint8_t port) {
    ibv_port_attr now{};
    return ibv_query_port(device, port, &now) == 0 && now.state == IBV_PORT_DOWN;
}

}  // namespace hawser::verbs
