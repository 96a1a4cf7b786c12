/* A plain rdma_cm server for one client: c-server ADDRESS PORT. It prints the request's private data. */
#include <rdma/rdma_cma.h>
#include <stdio.h>

int main(int argc, char** argv) {
    struct rdma_addrinfo hints = {.ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP};
    struct rdma_addrinfo* address = NULL;
    struct ibv_qp_init_attr queues = {.cap = {1, 1, 1, 1, 0}};
    struct rdma_conn_param answer = {.private_data = "plain C", .private_data_len = 8};
    struct rdma_cm_id* listener = NULL;
    struct rdma_cm_id* id = NULL;
    struct rdma_cm_event* event = NULL;
    if (argc != 3 || rdma_getaddrinfo(argv[1], argv[2], &hints, &address) ||
        rdma_create_ep(&listener, address, NULL, &queues) || rdma_listen(listener, 1) ||
        rdma_get_request(listener, &id)) {
        perror("listening");
        return 1;
    }
    printf("%.*s\n", id->event->param.conn.private_data_len, (const char*)id->event->param.conn.private_data);
    if (rdma_accept(id, &answer) || rdma_get_cm_event(id->channel, &event)) {
        perror("accepting");
        return 1;
    }
    const int failed = event->event != RDMA_CM_EVENT_DISCONNECTED;
    rdma_ack_cm_event(event);
    rdma_destroy_ep(id);
    rdma_destroy_ep(listener);
    rdma_freeaddrinfo(address);
    return failed;
}
