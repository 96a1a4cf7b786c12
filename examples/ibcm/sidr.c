/* Looks up a datagram service's QP with SIDR, and sends it a datagram.
 *
 *   ibcm-sidr rxe0                        the server
 *   ibcm-sidr rxe1 192.0.2.2 192.0.2.1    the client
 */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common.h"

#define SERVICE_ID htobe64(0x1000000000000002ULL)
enum { QKEY = 0x1234 };

static void move_qp(struct endpoint* self, enum ibv_qp_state state, int mask) {
    struct ibv_qp_attr attributes = {.qp_state = state, .port_num = PORT, .qkey = QKEY};
    errno = ibv_modify_qp(self->qp, &attributes, IBV_QP_STATE | mask);
    check(errno == 0, "ibv_modify_qp");
}

static void serve(struct endpoint* self, struct ib_cm_id* listener) {
    post_receive(self);
    check(ib_cm_listen(listener, SERVICE_ID, 0) == 0, "ib_cm_listen");
    puts("listening");
    struct ib_cm_event* request = expect_event(self, IB_CM_SIDR_REQ_RECEIVED);
    struct ib_cm_id* id = request->cm_id;
    ib_cm_ack_event(request);

    struct ib_cm_sidr_rep_param reply = {.qp_num = self->qp->qp_num, .qkey = QKEY, .status = IB_SIDR_SUCCESS};
    check(ib_cm_send_sidr_rep(id, &reply) == 0, "ib_cm_send_sidr_rep");
    check(ib_cm_destroy_id(id) == 0, "ib_cm_destroy_id");

    await_completions(self, 1);
    printf("received: %.*s\n", MESSAGE_SIZE, self->inbox + GRH_SIZE);
}

/* Takes the last entry for the source GID, since a RoCE port lists v2 after v1. */
static struct ibv_ah* address_handle(struct endpoint* self, const struct ibv_sa_path_rec* path) {
    struct ibv_ah_attr address = {.grh = {.dgid = path->dgid, .hop_limit = path->hop_limit},
                                  .dlid = be16toh(path->dlid),
                                  .is_global = path->hop_limit > 0,
                                  .port_num = PORT};
    union ibv_gid gid;
    for (int index = 0; index < 256 && ibv_query_gid(self->verbs, PORT, index, &gid) == 0; ++index) {
        if (memcmp(gid.raw, path->sgid.raw, sizeof gid.raw) == 0) {
            address.grh.sgid_index = (uint8_t)index;
        }
    }
    struct ibv_ah* handle = ibv_create_ah(self->pd, &address);
    check(handle != NULL, "ibv_create_ah");
    return handle;
}

static void call(struct endpoint* self, struct ib_cm_id* id, struct ibv_sa_path_rec path) {
    struct ib_cm_sidr_req_param request = {
        .path = &path, .service_id = SERVICE_ID, .timeout_ms = 1000, .max_cm_retries = 15};
    check(ib_cm_send_sidr_req(id, &request) == 0, "ib_cm_send_sidr_req");
    struct ib_cm_event* reply = expect_event(self, IB_CM_SIDR_REP_RECEIVED);
    const struct ib_cm_sidr_rep_event_param service = reply->param.sidr_rep_rcvd;
    ib_cm_ack_event(reply);
    errno = ECONNREFUSED;
    check(service.status == IB_SIDR_SUCCESS, "looking up the service");

    struct ibv_ah* handle = address_handle(self, &path);
    post_text(self, (struct ibv_send_wr){.wr.ud = {handle, service.qpn, service.qkey}}, "hello by datagram");
    await_completions(self, 1);
    printf("sent to QP %u\n", service.qpn);
    ibv_destroy_ah(handle);
}

int main(int argc, char** argv) {
    const int client = is_client(argc, argv);
    struct endpoint self;
    open_endpoint(&self, argv[1], IBV_QPT_UD);
    move_qp(&self, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    move_qp(&self, IBV_QPS_RTR, 0);
    move_qp(&self, IBV_QPS_RTS, IBV_QP_SQ_PSN);
    struct ib_cm_id* id = NULL;
    check(ib_cm_create_id(self.cm, &id, NULL) == 0, "ib_cm_create_id");
    if (client) {
        call(&self, id, path_from_arguments(&self, argc, argv));
    } else {
        serve(&self, id);
    }
    check(ib_cm_destroy_id(id) == 0, "ib_cm_destroy_id");
    close_endpoint(&self);
    return 0;
}
