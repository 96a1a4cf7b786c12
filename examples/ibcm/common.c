#include "common.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void check(int succeeded, const char* action) {
    if (!succeeded) {
        fprintf(stderr, "%s failed: %s\n", action, strerror(errno));
        exit(1);
    }
}

int is_client(int argc, char** argv) {
    if (argc != 2 && argc != 4 && argc != 5) {
        fprintf(stderr, "server: %s DEVICE\n", argv[0]);
        fprintf(stderr, "client: %s DEVICE OWN_ADDRESS PEER_ADDRESS [PEER_LID]\n", argv[0]);
        fprintf(stderr,
                "An address is an IP address on RoCE, and a GID on InfiniBand, which needs the LID.\n");
        exit(2);
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    return argc > 2;
}

static union ibv_gid parse_gid(const char* text) {
    union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};
    errno = EINVAL;
    check(inet_pton(AF_INET, text, &gid.raw[12]) == 1 || inet_pton(AF_INET6, text, gid.raw) == 1,
          "reading an address");
    return gid;
}

/* On a large InfiniBand fabric, ask the subnet administrator for this record. */
struct ibv_sa_path_rec path_from_arguments(struct endpoint* self, int argc, char** argv) {
    struct ibv_port_attr port;
    check(ibv_query_port(self->verbs, PORT, &port) == 0, "ibv_query_port");
    return (struct ibv_sa_path_rec){
        .sgid = parse_gid(argv[2]),
        .dgid = parse_gid(argv[3]),
        .slid = htobe16(port.lid),
        .dlid = htobe16(argc > 4 ? (uint16_t)strtoul(argv[4], NULL, 0) : 0),
        .hop_limit = port.link_layer == IBV_LINK_LAYER_ETHERNET ? 64 : 0,
        .pkey = htobe16(0xffff),
        .reversible = 1,
        .mtu = port.active_mtu,
        .packet_life_time = 16,
    };
}

void open_endpoint(struct endpoint* self, const char* device, enum ibv_qp_type type) {
    memset(self, 0, sizeof *self);
    struct ibv_device** list = ibv_get_device_list(NULL);
    check(list != NULL, "ibv_get_device_list");
    errno = ENODEV;
    for (struct ibv_device** each = list; *each != NULL; ++each) {
        if (strcmp(ibv_get_device_name(*each), device) == 0) {
            self->verbs = ibv_open_device(*each);
        }
    }
    check(self->verbs != NULL, "opening the device");
    ibv_free_device_list(list);

    self->cm = ib_cm_open_device(self->verbs);
    check(self->cm != NULL, "ib_cm_open_device (does hawser-ibcmd run?)");
    self->pd = ibv_alloc_pd(self->verbs);
    check(self->pd != NULL, "ibv_alloc_pd");
    self->mr = ibv_reg_mr(self->pd, self, sizeof *self, IBV_ACCESS_LOCAL_WRITE);
    check(self->mr != NULL, "ibv_reg_mr");
    self->cq = ibv_create_cq(self->verbs, 2, NULL, NULL, 0);
    check(self->cq != NULL, "ibv_create_cq");
    struct ibv_qp_init_attr wanted = {
        .send_cq = self->cq, .recv_cq = self->cq, .cap = {1, 1, 1, 1, 0}, .qp_type = type, .sq_sig_all = 1};
    self->qp = ibv_create_qp(self->pd, &wanted);
    check(self->qp != NULL, "ibv_create_qp");
}

void close_endpoint(struct endpoint* self) {
    ibv_destroy_qp(self->qp);
    ibv_destroy_cq(self->cq);
    ibv_dereg_mr(self->mr);
    ibv_dealloc_pd(self->pd);
    ib_cm_close_device(self->cm);
    ibv_close_device(self->verbs);
}

struct ib_cm_event* expect_event(struct endpoint* self, enum ib_cm_event_type type) {
    struct ib_cm_event* event = NULL;
    check(ib_cm_get_event(self->cm, &event) == 0, "ib_cm_get_event");
    if (event->event == IB_CM_REJ_RECEIVED) {
        fprintf(stderr, "rejected with reason %d\n", event->param.rej_rcvd.reason);
        exit(1);
    }
    if (event->event != type) {
        fprintf(stderr, "expected event %d but got %d\n", type, event->event);
        exit(1);
    }
    return event;
}

void post_receive(struct endpoint* self) {
    struct ibv_sge part = {(uintptr_t)self->inbox, sizeof self->inbox, self->mr->lkey};
    struct ibv_recv_wr request = {.sg_list = &part, .num_sge = 1};
    struct ibv_recv_wr* refused = NULL;
    errno = ibv_post_recv(self->qp, &request, &refused);
    check(errno == 0, "ibv_post_recv");
}

void post_text(struct endpoint* self, struct ibv_send_wr request, const char* text) {
    snprintf(self->outbox, sizeof self->outbox, "%s", text);
    struct ibv_sge part = {(uintptr_t)self->outbox, sizeof self->outbox, self->mr->lkey};
    request.opcode = IBV_WR_SEND;
    request.sg_list = &part;
    request.num_sge = 1;
    struct ibv_send_wr* refused = NULL;
    errno = ibv_post_send(self->qp, &request, &refused);
    check(errno == 0, "ibv_post_send");
}

void await_completions(struct endpoint* self, int count) {
    const time_t end = time(NULL) + 30;
    while (count > 0) {
        struct ibv_wc completion;
        const int found = ibv_poll_cq(self->cq, 1, &completion);
        errno = found == 0 ? ETIMEDOUT : EIO;
        check(found == 0 ? time(NULL) < end : found > 0 && completion.status == IBV_WC_SUCCESS, "a transfer");
        count -= found;
    }
}
