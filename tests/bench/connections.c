/* Connections on the C API, on whichever librdmacm is loaded.
 *
 *   serve HOST PORT               accepts and closes until killed
 *   loop HOST PORT FROM COUNT     connects with rdma_create_ep and rdma_connect; prints the rate
 *   life HOST PORT COUNT          both ends of whole connections; prints microseconds for each
 */
#include <rdma/rdma_cma.h>

#include "bench.h"

static struct ibv_qp_init_attr queue_pair(struct ibv_cq* cq) {
    return (struct ibv_qp_init_attr){
        .send_cq = cq, .recv_cq = cq, .cap = {16, 16, 1, 1, 0}, .qp_type = IBV_QPT_RC};
}

static void add_qp(struct rdma_cm_id* id) {
    static struct ibv_cq* shared; /* each mode uses one device */
    if (!shared) {
        NEED(shared = ibv_create_cq(id->verbs, 256, NULL, NULL, 0));
    }
    struct ibv_qp_init_attr attributes = queue_pair(shared);
    NEED(rdma_create_qp(id, NULL, &attributes) == 0);
}

static struct rdma_cm_id* listen_at(struct sockaddr* address) {
    struct rdma_event_channel* channel = rdma_create_event_channel();
    struct rdma_cm_id* id = NULL;
    NEED(channel && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
    NEED(rdma_bind_addr(id, address) == 0 && rdma_listen(id, 1024) == 0);
    return id;
}

static struct rdma_cm_id* next_event(struct rdma_event_channel* channel, enum rdma_cm_event_type* type) {
    struct rdma_cm_event* event = NULL;
    NEED(rdma_get_cm_event(channel, &event) == 0);
    struct rdma_cm_id* id = event->id;
    *type = event->event;
    rdma_ack_cm_event(event);
    return id;
}

static struct rdma_cm_id* await(struct rdma_event_channel* channel, enum rdma_cm_event_type wanted) {
    enum rdma_cm_event_type type;
    struct rdma_cm_id* id = next_event(channel, &type);
    NEED(type == wanted);
    return id;
}

static void serve(struct sockaddr* address) {
    struct rdma_event_channel* channel = listen_at(address)->channel;
    for (;;) {
        enum rdma_cm_event_type type;
        struct rdma_cm_id* id = next_event(channel, &type);
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
            add_qp(id);
            NEED(rdma_accept(id, NULL) == 0);
        } else if (type != RDMA_CM_EVENT_ESTABLISHED) {
            rdma_destroy_ep(id);
        }
    }
}

static void connect_in_a_loop(const char* host, const char* port, const char* from, int count) {
    const struct addrinfo* source = address_of(from, "0");
    struct rdma_addrinfo hints = {
        .ai_port_space = RDMA_PS_TCP, .ai_src_len = source->ai_addrlen, .ai_src_addr = source->ai_addr};
    struct rdma_addrinfo* target = NULL;
    NEED(rdma_getaddrinfo(host, port, &hints, &target) == 0);
    const double start = seconds_now();
    for (int made = 0; made < count; ++made) {
        struct rdma_cm_id* id = NULL;
        NEED(rdma_create_ep(&id, target, NULL, NULL) == 0);
        add_qp(id);
        NEED(rdma_connect(id, NULL) == 0);
    }
    printf("%f\n", count / (seconds_now() - start));
}

static void live_once(struct rdma_event_channel* active, struct rdma_event_channel* passive,
                      struct sockaddr* address) {
    struct rdma_cm_id* client = NULL;
    NEED(rdma_create_id(active, &client, NULL, RDMA_PS_TCP) == 0 &&
         rdma_resolve_addr(client, NULL, address, 2000) == 0);
    NEED(rdma_resolve_route(await(active, RDMA_CM_EVENT_ADDR_RESOLVED), 2000) == 0);
    add_qp(await(active, RDMA_CM_EVENT_ROUTE_RESOLVED));
    NEED(rdma_connect(client, NULL) == 0);
    struct rdma_cm_id* server = await(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
    add_qp(server);
    NEED(rdma_accept(server, NULL) == 0);
    await(active, RDMA_CM_EVENT_ESTABLISHED);
    await(passive, RDMA_CM_EVENT_ESTABLISHED);
    NEED(rdma_disconnect(client) == 0 && rdma_disconnect(await(passive, RDMA_CM_EVENT_DISCONNECTED)) == 0);
    rdma_destroy_ep(server);
    rdma_destroy_ep(await(active, RDMA_CM_EVENT_DISCONNECTED));
}

static void live_many_times(struct sockaddr* address, int count) {
    struct rdma_event_channel* passive = listen_at(address)->channel;
    struct rdma_event_channel* active = rdma_create_event_channel();
    for (int warming = 0; warming < 10; ++warming) {
        live_once(active, passive, address);
    }
    const double start = seconds_now();
    for (int made = 0; made < count; ++made) {
        live_once(active, passive, address);
    }
    printf("%f\n", (seconds_now() - start) / count * 1e6);
}

int main(int argc, char** argv) {
    if (argc == 4 && strcmp(argv[1], "serve") == 0) {
        serve(address_of(argv[2], argv[3])->ai_addr);
    } else if (argc == 6 && strcmp(argv[1], "loop") == 0) {
        connect_in_a_loop(argv[2], argv[3], argv[4], number_in(argv[5]));
    } else if (argc == 5 && strcmp(argv[1], "life") == 0) {
        live_many_times(address_of(argv[2], argv[3])->ai_addr, number_in(argv[4]));
    } else {
        return 2;
    }
    return 0;
}
