#include "links/rdma/verbs_counts.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>

using hawser::test::verbs_counts;

#undef ibv_reg_mr
#define NEXT(name) reinterpret_cast<decltype(&::name)>(dlsym(RTLD_NEXT, #name))

namespace {

decltype(ibv_context_ops::post_send) device_post_send;  // a guest's devices all have the same one

int counting_post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
    ++verbs_counts.posts;
    for (const ibv_send_wr* request = first; request != nullptr; request = request->next) {
        ++verbs_counts.requests;
        verbs_counts.signalled += (request->send_flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
    }
    return device_post_send(qp, first, refused);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

extern "C" ibv_context* ibv_open_device(ibv_device* device) {
    ibv_context* const context = NEXT(ibv_open_device)(device);
    if (context != nullptr) {
        device_post_send = context->ops.post_send;
        context->ops.post_send = counting_post_send;
    }
    return context;
}

extern "C" ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* start, size_t size, uint64_t iova, unsigned access) {
    ++verbs_counts.registrations;
    return NEXT(ibv_reg_mr_iova2)(pd, start, size, iova, access);
}

extern "C" ibv_mr* ibv_reg_mr(ibv_pd* pd, void* start, size_t size, int access) {
    return ibv_reg_mr_iova2(pd, start, size, reinterpret_cast<uintptr_t>(start), access);
}

extern "C" ibv_cq* ibv_create_cq(ibv_context* context, int size, void* user, ibv_comp_channel* channel,
                                 int vector) {
    verbs_counts.vectors = context->num_comp_vectors;
    verbs_counts.vectors_used.insert(vector);
    return NEXT(ibv_create_cq)(context, size, user, channel, vector);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
