/* Connects two RC QPs message by message, trades a greeting and disconnects.
 *
 *   ibcm-connect rxe0                        the server
 *   ibcm-connect rxe1 192.0.2.2 192.0.2.1    the client
 */
#include <errno.h>
#include <stdio.h>

#include "common.h"

#define SERVICE_ID htobe64(0x1000000000000001ULL)

static void move_qp(struct endpoint* self, struct ib_cm_id* id, enum ibv_qp_state state, uint32_t own_psn) {
    struct ibv_qp_attr attributes = {.qp_state = state};
    int mask = 0;
    check(ib_cm_init_qp_attr(id, &attributes, &mask) == 0, "ib_cm_init_qp_attr");
    attributes.rq_psn = own_psn; /* a server's CM learns it only from the REP, which comes later */
    errno = ibv_modify_qp(self->qp, &attributes, mask);
    check(errno == 0, "ibv_modify_qp");
}

static void ready_qp(struct endpoint* self, struct ib_cm_id* id, uint32_t own_psn) {
    move_qp(self, id, IBV_QPS_INIT, own_psn);
    post_receive(self);
    move_qp(self, id, IBV_QPS_RTR, own_psn);
    move_qp(self, id, IBV_QPS_RTS, own_psn);
}

static void trade_greetings(struct endpoint* self, const char* text) {
    post_text(self, (struct ibv_send_wr){0}, text);
    await_completions(self, 2);
    printf("received: %.*s\n", MESSAGE_SIZE, self->inbox);
}

static void serve(struct endpoint* self, struct ib_cm_id* listener) {
    check(ib_cm_listen(listener, SERVICE_ID, 0) == 0, "ib_cm_listen");
    puts("listening");
    struct ib_cm_event* request = expect_event(self, IB_CM_REQ_RECEIVED);
    struct ib_cm_id* id = request->cm_id;
    ib_cm_ack_event(request);

    struct ib_cm_rep_param reply = {.qp_num = self->qp->qp_num, .starting_psn = 2000, .rnr_retry_count = 7};
    ready_qp(self, id, reply.starting_psn);
    check(ib_cm_send_rep(id, &reply) == 0, "ib_cm_send_rep");
    ib_cm_ack_event(expect_event(self, IB_CM_RTU_RECEIVED));

    trade_greetings(self, "hello from the server");

    ib_cm_ack_event(expect_event(self, IB_CM_DREQ_RECEIVED));
    check(ib_cm_send_drep(id, NULL, 0) == 0, "ib_cm_send_drep");
    check(ib_cm_destroy_id(id) == 0, "ib_cm_destroy_id");
}

static void call(struct endpoint* self, struct ib_cm_id* id, struct ibv_sa_path_rec path) {
    struct ib_cm_req_param request = {
        .primary_path = &path,
        .service_id = SERVICE_ID,
        .qp_num = self->qp->qp_num,
        .qp_type = IBV_QPT_RC,
        .starting_psn = 1000,
        .remote_cm_response_timeout = 18, /* 4.096 us times 2 to the 18: about a second */
        .local_cm_response_timeout = 18,
        .max_cm_retries = 15,
        .retry_count = 7,
        .rnr_retry_count = 7,
    };
    check(ib_cm_send_req(id, &request) == 0, "ib_cm_send_req");
    ib_cm_ack_event(expect_event(self, IB_CM_REP_RECEIVED));
    ready_qp(self, id, request.starting_psn);
    check(ib_cm_send_rtu(id, NULL, 0) == 0, "ib_cm_send_rtu");

    trade_greetings(self, "hello from the client");

    check(ib_cm_send_dreq(id, NULL, 0) == 0, "ib_cm_send_dreq");
    ib_cm_ack_event(expect_event(self, IB_CM_DREP_RECEIVED));
}

int main(int argc, char** argv) {
    const int client = is_client(argc, argv);
    struct endpoint self;
    open_endpoint(&self, argv[1], IBV_QPT_RC);
    struct ib_cm_id* id = NULL;
    check(ib_cm_create_id(self.cm, &id, NULL) == 0, "ib_cm_create_id");
    if (client) {
        call(&self, id, path_from_arguments(&self, argc, argv));
    } else {
        serve(&self, id);
    }
    puts("disconnected");
    check(ib_cm_destroy_id(id) == 0, "ib_cm_destroy_id");
    close_endpoint(&self);
    return 0;
}
