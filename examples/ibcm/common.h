/* What the libibcm examples share. Any failure prints its cause and exits. */
#ifndef COMMON_H
#define COMMON_H

#include <infiniband/cm.h>

enum { MESSAGE_SIZE = 64, GRH_SIZE = 40, PORT = 1 };

struct endpoint {
    struct ibv_context* verbs;
    struct ib_cm_device* cm;
    struct ibv_pd* pd;
    struct ibv_cq* cq;
    struct ibv_qp* qp;
    struct ibv_mr* mr;
    char inbox[GRH_SIZE + MESSAGE_SIZE]; /* a datagram starts with its routing header */
    char outbox[MESSAGE_SIZE];
};

void check(int succeeded, const char* action);

/* Both examples take DEVICE to serve, or DEVICE OWN_ADDRESS PEER_ADDRESS [PEER_LID] to call. */
int is_client(int argc, char** argv);
struct ibv_sa_path_rec path_from_arguments(struct endpoint* self, int argc, char** argv);

void open_endpoint(struct endpoint* self, const char* device, enum ibv_qp_type type);
void close_endpoint(struct endpoint* self);

/* The caller acknowledges it. */
struct ib_cm_event* expect_event(struct endpoint* self, enum ib_cm_event_type type);

void post_receive(struct endpoint* self);
void post_text(struct endpoint* self, struct ibv_send_wr request, const char* text);
void await_completions(struct endpoint* self, int count);

#endif
