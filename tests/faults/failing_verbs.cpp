// Stands in front of libibverbs for the injector.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cerrno>

#include "faults/injector.hpp"

using hawser::test::call_should_fail;

#undef ibv_reg_mr
#define NEXT(name) reinterpret_cast<decltype(&::name)>(dlsym(RTLD_NEXT, #name))
#define FAILING(name, failure, parameters, arguments)              \
    extern "C" decltype(failure) name parameters {                 \
        static const auto next = NEXT(name);                       \
        return call_should_fail(#name) ? failure : next arguments; \
    }
#define NO(type) static_cast<type*>(nullptr)
#define ERROR (0 + hawser::test::injected_call_error)

// clang-format off
FAILING(ibv_get_device_list, NO(ibv_device*), (int* n), (n))
FAILING(ibv_alloc_pd, NO(ibv_pd), (ibv_context* c), (c))
FAILING(ibv_create_comp_channel, NO(ibv_comp_channel), (ibv_context* c), (c))
FAILING(ibv_create_cq, NO(ibv_cq), (ibv_context* c, int n, void* u, ibv_comp_channel* e, int v), (c, n, u, e, v))
FAILING(ibv_get_cq_event, -1, (ibv_comp_channel* e, ibv_cq** q, void** u), (e, q, u))
FAILING(ibv_create_qp, NO(ibv_qp), (ibv_pd* d, ibv_qp_init_attr* a), (d, a))
FAILING(ibv_create_ah, NO(ibv_ah), (ibv_pd* d, ibv_ah_attr* a), (d, a))
FAILING(ibv_create_ah_from_wc, NO(ibv_ah), (ibv_pd* d, ibv_wc* w, ibv_grh* g, uint8_t p), (d, w, g, p))
FAILING(ibv_reg_mr, NO(ibv_mr), (ibv_pd* d, void* p, size_t n, int a), (d, p, n, a))
FAILING(ibv_reg_mr_iova2, NO(ibv_mr), (ibv_pd* d, void* p, size_t n, uint64_t i, unsigned a), (d, p, n, i, a))
FAILING(ibv_modify_qp, ERROR, (ibv_qp* q, ibv_qp_attr* a, int m), (q, a, m))
FAILING(ibv_query_device, ERROR, (ibv_context* c, ibv_device_attr* a), (c, a))
FAILING(_ibv_query_gid_ex, ERROR, (ibv_context* c, uint32_t p, uint32_t i, ibv_gid_entry* e, uint32_t f, size_t n), (c, p, i, e, f, n))
FAILING(ibv_attach_mcast, ERROR, (ibv_qp* q, const ibv_gid* g, uint16_t l), (q, g, l))
// clang-format on

namespace {

// The other calls are inline, and go through a device's own table. A guest's devices all have the same one.
ibv_context_ops device_calls;
decltype(verbs_context::query_port) device_query_port;

int failing_query_port(ibv_context* context, uint8_t port, ibv_port_attr* facts, size_t size) {
    return call_should_fail("ibv_query_port") ? ERROR : device_query_port(context, port, facts, size);
}

int failing_post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
    *refused = first;
    return call_should_fail("ibv_post_send") ? ERROR : device_calls.post_send(qp, first, refused);
}

int failing_post_recv(ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** refused) {
    *refused = first;
    return call_should_fail("ibv_post_recv") ? ERROR : device_calls.post_recv(qp, first, refused);
}

ibv_mw* failing_alloc_mw(ibv_pd* pd, ibv_mw_type type) {
    return call_should_fail("ibv_alloc_mw") ? nullptr : device_calls.alloc_mw(pd, type);
}

int failing_req_notify_cq(ibv_cq* cq, int solicited_only) {
    return call_should_fail("ibv_req_notify_cq") ? ERROR : device_calls.req_notify_cq(cq, solicited_only);
}

// Polls in a row count as one call, or a spin would have no last call. A failed poll names no cause.
int failing_poll_cq(ibv_cq* cq, int capacity, ibv_wc* completions) {
    static const char* const name = "ibv_poll_cq";
    return !hawser::test::was_latest_call(name) && call_should_fail(name, EIO)
               ? -1
               : device_calls.poll_cq(cq, capacity, completions);
}

}  // namespace

extern "C" ibv_context* ibv_open_device(ibv_device* device) {
    static const auto next = NEXT(ibv_open_device);
    ibv_context* const context = call_should_fail("ibv_open_device") ? nullptr : next(device);
    if (context != nullptr) {
        [[maybe_unused]] static const bool known =
            (device_calls = context->ops, device_query_port = verbs_get_ctx(context)->query_port, true);
        verbs_get_ctx(context)->query_port = failing_query_port;
        context->ops.post_send = failing_post_send;
        context->ops.post_recv = failing_post_recv;
        context->ops.alloc_mw = failing_alloc_mw;
        context->ops.req_notify_cq = failing_req_notify_cq;
        context->ops.poll_cq = failing_poll_cq;
    }
    return context;
}
