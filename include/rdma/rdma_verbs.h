/* SPDX-License-Identifier: MIT */
/* Short forms of common verbs calls, on the queues and protection domain of an id. */
#ifndef RDMA_VERBS_H
#define RDMA_VERBS_H

#include <assert.h> /* programs have come to expect it here */
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

int rdma_create_srq(struct rdma_cm_id* id, struct ibv_pd* pd, struct ibv_srq_init_attr* attr);
int rdma_create_srq_ex(struct rdma_cm_id* id, struct ibv_srq_init_attr_ex* attr);
void rdma_destroy_srq(struct rdma_cm_id* id);

/* From the verbs convention (0 or an error number) to ours (0, or -1 and errno). Some providers
 * negate the number, or return -1 and set errno themselves. */
static inline int rdma_seterrno(int ret) {
    if (ret == 0) {
        return 0;
    }
    if (ret != -1) {
        errno = ret < 0 ? -ret : ret;
    }
    return -1;
}

/* ---- Shared by the functions below; not for programs ---- */

static inline struct ibv_mr* hawser_inline_register(struct rdma_cm_id* id, void* addr, size_t length,
                                                    unsigned remote_access) {
    if (!id->pd) {
        errno = EINVAL;
        return NULL;
    }
    return ibv_reg_mr(id->pd, addr, length, IBV_ACCESS_LOCAL_WRITE | remote_access);
}

/* Nonzero, with errno set, if one work request can't describe the buffer. */
static inline int hawser_inline_describe(struct ibv_sge* piece, void* addr, size_t length,
                                         struct ibv_mr* mr) {
    piece->addr = (uintptr_t)addr;
    piece->length = (uint32_t)length;
    piece->lkey = mr ? mr->lkey : 0;
    return rdma_seterrno(piece->length == length ? 0 : EINVAL);
}

static inline struct ibv_send_wr hawser_inline_request(enum ibv_wr_opcode opcode, void* context,
                                                       struct ibv_sge* sgl, int nsge, int flags) {
    struct ibv_send_wr request;
    memset(&request, 0, sizeof request);
    request.opcode = opcode;
    request.send_flags = (unsigned)flags;
    request.wr_id = (uintptr_t)context;
    request.num_sge = nsge;
    request.sg_list = sgl;
    return request;
}

static inline int hawser_inline_post(struct rdma_cm_id* id, struct ibv_send_wr request) {
    struct ibv_send_wr* refused = NULL;
    return rdma_seterrno(id->qp ? ibv_post_send(id->qp, &request, &refused) : EINVAL);
}

static inline int hawser_inline_post_remote(struct rdma_cm_id* id, struct ibv_send_wr request,
                                            uint64_t remote_addr, uint32_t rkey) {
    request.wr.rdma.rkey = rkey;
    request.wr.rdma.remote_addr = remote_addr;
    return hawser_inline_post(id, request);
}

static inline int hawser_inline_await(struct ibv_cq* cq, struct ibv_comp_channel* channel,
                                      struct ibv_wc* wc) {
    int armed = 0;
    if (!cq || !channel) {
        return rdma_seterrno(EINVAL);
    }
    /* Look again after arming, or a completion between the two would never wake us. */
    for (;; armed = !armed) {
        struct ibv_cq* woken = NULL;
        void* woken_context = NULL;
        const int found = ibv_poll_cq(cq, 1, wc);
        if (found != 0) {
            return found > 0 ? found : rdma_seterrno(EIO);
        }
        if (armed ? ibv_get_cq_event(channel, &woken, &woken_context)
                  : rdma_seterrno(ibv_req_notify_cq(cq, 0))) {
            return -1;
        }
        if (woken) {
            ibv_ack_cq_events(woken, 1);
        }
    }
}

/* ---- Memory ---- */

static inline struct ibv_mr* rdma_reg_msgs(struct rdma_cm_id* id, void* addr, size_t length) {
    return hawser_inline_register(id, addr, length, 0);
}

static inline struct ibv_mr* rdma_reg_read(struct rdma_cm_id* id, void* addr, size_t length) {
    return hawser_inline_register(id, addr, length, IBV_ACCESS_REMOTE_READ);
}

static inline struct ibv_mr* rdma_reg_write(struct rdma_cm_id* id, void* addr, size_t length) {
    return hawser_inline_register(id, addr, length, IBV_ACCESS_REMOTE_WRITE);
}

static inline int rdma_dereg_mr(struct ibv_mr* mr) {
    return rdma_seterrno(mr ? ibv_dereg_mr(mr) : EINVAL);
}

/* ---- Posting a list of buffers ---- */

static inline int rdma_post_recvv(struct rdma_cm_id* id, void* context, struct ibv_sge* sgl, int nsge) {
    struct ibv_recv_wr request = {(uintptr_t)context, NULL, sgl, nsge};
    struct ibv_recv_wr* refused = NULL;
    int outcome = EINVAL;
    if (id->srq) {
        outcome = ibv_post_srq_recv(id->srq, &request, &refused);
    } else if (id->qp) {
        outcome = ibv_post_recv(id->qp, &request, &refused);
    }
    return rdma_seterrno(outcome);
}

static inline int rdma_post_sendv(struct rdma_cm_id* id, void* context, struct ibv_sge* sgl, int nsge,
                                  int flags) {
    return hawser_inline_post(id, hawser_inline_request(IBV_WR_SEND, context, sgl, nsge, flags));
}

static inline int rdma_post_readv(struct rdma_cm_id* id, void* context, struct ibv_sge* sgl, int nsge,
                                  int flags, uint64_t remote_addr, uint32_t rkey) {
    return hawser_inline_post_remote(id, hawser_inline_request(IBV_WR_RDMA_READ, context, sgl, nsge, flags),
                                     remote_addr, rkey);
}

static inline int rdma_post_writev(struct rdma_cm_id* id, void* context, struct ibv_sge* sgl, int nsge,
                                   int flags, uint64_t remote_addr, uint32_t rkey) {
    return hawser_inline_post_remote(id, hawser_inline_request(IBV_WR_RDMA_WRITE, context, sgl, nsge, flags),
                                     remote_addr, rkey);
}

/* ---- Posting one buffer. With IBV_SEND_INLINE, mr may be NULL ---- */

static inline int rdma_post_recv(struct rdma_cm_id* id, void* context, void* addr, size_t length,
                                 struct ibv_mr* mr) {
    struct ibv_sge piece;
    const uintptr_t offset = mr ? (uintptr_t)addr - (uintptr_t)mr->addr : 0;
    if (!mr || offset > mr->length || length > mr->length - offset) {
        return rdma_seterrno(EINVAL);
    }
    return hawser_inline_describe(&piece, addr, length, mr) ? -1 : rdma_post_recvv(id, context, &piece, 1);
}

static inline int rdma_post_send(struct rdma_cm_id* id, void* context, void* addr, size_t length,
                                 struct ibv_mr* mr, int flags) {
    struct ibv_sge piece;
    return hawser_inline_describe(&piece, addr, length, mr) ? -1
                                                            : rdma_post_sendv(id, context, &piece, 1, flags);
}

static inline int rdma_post_read(struct rdma_cm_id* id, void* context, void* addr, size_t length,
                                 struct ibv_mr* mr, int flags, uint64_t remote_addr, uint32_t rkey) {
    struct ibv_sge piece;
    return hawser_inline_describe(&piece, addr, length, mr)
               ? -1
               : rdma_post_readv(id, context, &piece, 1, flags, remote_addr, rkey);
}

static inline int rdma_post_write(struct rdma_cm_id* id, void* context, void* addr, size_t length,
                                  struct ibv_mr* mr, int flags, uint64_t remote_addr, uint32_t rkey) {
    struct ibv_sge piece;
    return hawser_inline_describe(&piece, addr, length, mr)
               ? -1
               : rdma_post_writev(id, context, &piece, 1, flags, remote_addr, rkey);
}

static inline int rdma_post_ud_send(struct rdma_cm_id* id, void* context, void* addr, size_t length,
                                    struct ibv_mr* mr, int flags, struct ibv_ah* ah, uint32_t remote_qpn) {
    struct ibv_sge piece;
    struct ibv_send_wr request = hawser_inline_request(IBV_WR_SEND, context, &piece, 1, flags);
    request.wr.ud.remote_qkey = RDMA_UDP_QKEY;
    request.wr.ud.remote_qpn = remote_qpn;
    request.wr.ud.ah = ah;
    return hawser_inline_describe(&piece, addr, length, mr) ? -1 : hawser_inline_post(id, request);
}

/* ---- Waiting for a completion, on queues that the library made ---- */

static inline int rdma_get_send_comp(struct rdma_cm_id* id, struct ibv_wc* wc) {
    return hawser_inline_await(id->send_cq, id->send_cq_channel, wc);
}

static inline int rdma_get_recv_comp(struct rdma_cm_id* id, struct ibv_wc* wc) {
    return hawser_inline_await(id->recv_cq, id->recv_cq_channel, wc);
}

#ifdef __cplusplus
}
#endif

#endif
