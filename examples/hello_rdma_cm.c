/* A client and a server on the C API: `hello_rdma_cm server ADDRESS PORT`, then the same with `client`. */
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void need(int succeeded, const char* step) {
    if (!succeeded) {
        perror(step); /* HAWSER_LOG=error adds the cause and the fix */
        exit(1);
    }
}

int main(int argc, char** argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s server|client ADDRESS PORT\n", argv[0]);
        return 2;
    }
    const int serving = strcmp(argv[1], "server") == 0;
    struct rdma_addrinfo hints = {.ai_flags = serving ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP};
    struct rdma_addrinfo* address = NULL;
    struct ibv_qp_init_attr queues = {.cap = {1, 1, 1, 1, 0}, .sq_sig_all = 1};
    struct rdma_cm_id* listener = NULL;
    struct rdma_cm_id* id = NULL;
    need(rdma_getaddrinfo(argv[2], argv[3], &hints, &address) == 0, "look up");
    need(rdma_create_ep(serving ? &listener : &id, address, NULL, &queues) == 0, "create endpoint");
    if (serving) {
        need(rdma_listen(listener, 1) == 0, "listen");
        printf("server: listening on %s:%s\n", argv[2], argv[3]);
        fflush(stdout);
        need(rdma_get_request(listener, &id) == 0, "get request");
    }

    struct {
        char in[32], out[32];
    } text = {"", ""};
    snprintf(text.out, sizeof text.out, "hello from the %s", serving ? "server" : "client");
    struct ibv_mr* memory = rdma_reg_msgs(id, &text, sizeof text);
    struct ibv_wc done;
    need(memory && rdma_post_recv(id, NULL, text.in, sizeof text.in - 1, memory) == 0, "prepare to receive");
    need((serving ? rdma_accept(id, NULL) : rdma_connect(id, NULL)) == 0, "connect");
    for (int turn = serving; turn < serving + 2; ++turn) { /* iWARP wants the client to send first */
        if (turn == 1) {
            need(rdma_get_recv_comp(id, &done) == 1 && done.status == IBV_WC_SUCCESS, "receive");
        } else {
            need(rdma_post_send(id, NULL, text.out, strlen(text.out), memory, 0) == 0, "send");
            need(rdma_get_send_comp(id, &done) == 1 && done.status == IBV_WC_SUCCESS, "finish sending");
        }
    }
    printf("%s: got %u bytes on %s: %s\n", argv[1], (unsigned)strlen(text.in), id->verbs->device->name,
           strncmp(text.in, "hello from the ", 15) == 0 ? "a greeting" : "something else");

    rdma_disconnect(id);
    rdma_dereg_mr(memory);
    rdma_destroy_ep(id);
    if (listener) {
        rdma_destroy_ep(listener);
    }
    rdma_freeaddrinfo(address);
    return 0;
}
