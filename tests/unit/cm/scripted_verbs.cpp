#include "unit/cm/scripted_verbs.hpp"

#include <netinet/in.h>

#include <cstring>

using hawser::test::ScriptedAdapter;
using hawser::test::ScriptedVerbs;

ScriptedVerbs& ScriptedVerbs::get() {
    static ScriptedVerbs verbs;
    return verbs;
}

namespace {

template <class Object>
Object* create_object(const Object& object) {
    ++ScriptedVerbs::get().live_objects;
    return new Object{object};
}

template <class Object>
int destroy_object(Object* object) {
    --ScriptedVerbs::get().live_objects;
    delete object;
    return 0;
}

void fill_operations(verbs_context& extended) {
    extended.query_port = [](ibv_context*, uint8_t, ibv_port_attr* port, size_t) {
        *port = {.state = IBV_PORT_ACTIVE, .link_layer = IBV_LINK_LAYER_INFINIBAND};
        return 0;
    };
    extended.open_xrcd = [](ibv_context* context, ibv_xrcd_init_attr*) {
        return create_object(ibv_xrcd{context});
    };
    extended.close_xrcd = destroy_object<ibv_xrcd>;
    extended.create_qp_ex = [](ibv_context* context, ibv_qp_init_attr_ex* wanted) {
        return wanted->xrcd != nullptr ? create_object(ibv_qp{.context = context, .qp_num = 43}) : nullptr;
    };
    extended.create_srq_ex = [](ibv_context* context, ibv_srq_init_attr_ex* wanted) {
        return wanted->xrcd != nullptr && wanted->cq != nullptr ? create_object(ibv_srq{context}) : nullptr;
    };
}

}  // namespace

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
    auto& adapters = ScriptedVerbs::get().adapters;
    auto** list = new ibv_device* [adapters.size() + 1] {};
    *count = 0;
    for (ScriptedAdapter& adapter : adapters) {
        strcpy(adapter.dev_path, "/");
        if (adapter.listed) {
            list[(*count)++] = &adapter;
        }
    }
    return list;
}

void ibv_free_device_list(ibv_device** list) {
    delete[] list;
}

__be64 ibv_get_device_guid(ibv_device* device) {
    return static_cast<ScriptedAdapter*>(device)->guid;
}

int ibv_get_device_index(ibv_device* device) {
    return static_cast<ScriptedAdapter*>(device)->index;
}

ibv_context* ibv_open_device(ibv_device* device) {
    errno = static_cast<ScriptedAdapter*>(device)->open_error;
    if (errno != 0) {
        return nullptr;
    }
    ++ScriptedVerbs::get().open_contexts;
    auto* extended = new verbs_context{.sz = sizeof(verbs_context)};
    fill_operations(*extended);
    extended->context = {.device = device, .cmd_fd = -1, .abi_compat = __VERBS_ABI_IS_EXTENDED};
    return &extended->context;
}

int ibv_close_device(ibv_context* context) {
    --ScriptedVerbs::get().open_contexts;
    delete verbs_get_ctx(context);
    return 0;
}

int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* limits) {
    *limits = {.max_qp_rd_atom = 256, .max_qp_init_rd_atom = 16, .phys_port_cnt = 1};
    return 0;
}

int ibv_query_gid(ibv_context* /*context*/, uint8_t /*port*/, int /*index*/, ibv_gid* gid) {
    *gid = {.raw = {0xFE, 0x80}};
    return 0;
}

int ibv_get_pkey_index(ibv_context* /*context*/, uint8_t /*port*/, __be16 pkey) {
    return pkey == htons(0x8002) ? 3 : -1;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
    return create_object(ibv_pd{context});
}

int ibv_dealloc_pd(ibv_pd* pd) {
    return destroy_object(pd);
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
    return create_object(ibv_comp_channel{context});
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
    return destroy_object(channel);
}

ibv_cq* ibv_create_cq(ibv_context* context, int /*size*/, void* user, ibv_comp_channel* channel,
                      int /*vector*/) {
    return create_object(ibv_cq{context, channel, user});
}

int ibv_destroy_cq(ibv_cq* cq) {
    return destroy_object(cq);
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* /*wanted*/) {
    return create_object(ibv_qp{.context = pd->context, .pd = pd, .qp_num = 42});
}

int ibv_destroy_qp(ibv_qp* qp) {
    return destroy_object(qp);
}

int ibv_destroy_srq(ibv_srq* srq) {
    return destroy_object(srq);
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
    ScriptedVerbs::get().transitions.push_back({*attributes, mask});
    qp->state = attributes->qp_state;
    return 0;
}

int ibv_query_ece(ibv_qp* /*qp*/, ibv_ece* ece) {
    *ece = {ScriptedVerbs::get().ece_vendor, ScriptedVerbs::get().ece_options};
    return ece->vendor_id != 0 ? 0 : EOPNOTSUPP;
}

int ibv_set_ece(ibv_qp* /*qp*/, ibv_ece* ece) {
    ScriptedVerbs::get().ece_options &= ece->options;
    return ScriptedVerbs::get().ece_vendor != 0 ? 0 : EOPNOTSUPP;
}
}
