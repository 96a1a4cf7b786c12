/* Makes connections in one thread and prints all that a program can see of them. Its output is the
 * same on our library and on rdma-core's, whichever's headers it was built with. It writes a mark to
 * descriptor -1 wherever the side that acts changes, for those who count its system calls. */
#include <arpa/inet.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MUST(call) must((call), #call)

static void must(int returned, const char* call) {
    if (returned != 0) {
        perror(call);
        exit(1);
    }
}

static void mark(const char* side) {
    MUST(write(-1, side, strlen(side)) >= 0);
}

static void show_bytes(const char* name, const void* bytes, size_t size) {
    printf(" %s=", name);
    for (size_t index = 0; index < size; ++index) {
        printf("%02x", ((const unsigned char*)bytes)[index]);
    }
}

static void show_id(const char* when, struct rdma_cm_id* id) {
    const struct rdma_addr* ends = &id->route.addr;
    const struct ibv_sa_path_rec* path = id->route.path_rec;
    printf("%s: device=%s pd=%d port=%d ps=%d type=%d paths=%d pkey=%x", when,
           id->verbs ? id->verbs->device->name : "-", id->pd != NULL, id->port_num, id->ps, id->qp_type,
           id->route.num_paths, ends->addr.ibaddr.pkey);
    printf(" families=%d,%d", ends->src_addr.sa_family, ends->dst_addr.sa_family);
    show_bytes("source", &ends->src_sin.sin_addr, 4);
    show_bytes("destination", &ends->dst_sin.sin_addr, 4);
    show_bytes("gids", &ends->addr.ibaddr, 32);
    if (path) {
        show_bytes("path", path, 32);
        printf(" %d %d %d %d %d %x %d %d %d %d %d %d %d %d", path->raw_traffic, path->hop_limit,
               path->traffic_class, path->reversible, path->numb_path, path->pkey, path->sl,
               path->mtu_selector, path->mtu, path->rate_selector, path->rate,
               path->packet_life_time_selector, path->packet_life_time, path->preference);
    }
    printf("\n");
}

static void show_qp(struct ibv_qp* qp) {
    struct ibv_qp_attr now;
    struct ibv_qp_init_attr made;
    MUST(ibv_query_qp(qp, &now, (IBV_QP_DEST_QPN << 1) - 1, &made));
    printf("qp: state=%d access=%x pkey=%d port=%d mtu=%d depths=%d,%d retries=%d,%d timers=%d,%d qkey=%x\n",
           now.qp_state, now.qp_access_flags, now.pkey_index, now.port_num, now.path_mtu, now.max_rd_atomic,
           now.max_dest_rd_atomic, now.retry_cnt, now.rnr_retry, now.timeout, now.min_rnr_timer, now.qkey);
}

static struct rdma_cm_id* show_event(struct rdma_event_channel* channel) {
    struct rdma_cm_event* event = NULL;
    MUST(rdma_get_cm_event(channel, &event));
    struct rdma_cm_id* id = event->id;
    const struct rdma_conn_param* got = &event->param.conn;
    printf("event: status=%d listener=%d", event->status, event->listen_id != NULL);
    show_bytes("data", got->private_data, got->private_data_len);
    if (id->qp_type != IBV_QPT_UD) {
        show_bytes("parameters", &got->responder_resources, 6);
    }
    printf("\n");
    show_id(rdma_event_str(event->event), id);
    MUST(rdma_ack_cm_event(event));
    return id;
}

static void add_qp(struct rdma_cm_id* id) {
    struct ibv_qp_init_attr wanted = {.cap = {2, 2, 1, 1, 0}, .qp_type = id->qp_type};
    MUST(rdma_create_qp(id, NULL, &wanted));
    show_qp(id->qp);
}

static void observe_connection(const char* port, int space, struct rdma_conn_param* parameters) {
    struct rdma_addrinfo hints = {.ai_port_space = space};
    struct rdma_addrinfo* info = NULL;
    struct rdma_event_channel* passive = rdma_create_event_channel();
    struct rdma_event_channel* active = rdma_create_event_channel();
    struct rdma_cm_id* listener = NULL;
    struct rdma_cm_id* client = NULL;
    MUST(rdma_getaddrinfo("192.0.2.1", port, &hints, &info));
    printf("info: %d %d %d %d %u %u\n", info->ai_flags, info->ai_family, info->ai_qp_type,
           info->ai_port_space, info->ai_src_len, info->ai_dst_len);
    MUST(rdma_create_id(passive, &listener, NULL, space));
    MUST(rdma_bind_addr(listener, info->ai_dst_addr));
    MUST(rdma_listen(listener, 1));
    show_id("listening", listener);

    mark("active");
    MUST(rdma_create_id(active, &client, NULL, space));
    MUST(rdma_resolve_addr(client, NULL, info->ai_dst_addr, 5000));
    show_event(active);
    MUST(rdma_resolve_route(client, 5000));
    show_event(active);
    add_qp(client);
    MUST(rdma_connect(client, parameters));
    mark("passive");
    struct rdma_cm_id* server = show_event(passive);
    add_qp(server);
    MUST(rdma_accept(server, parameters));
    mark("active");
    show_event(active);
    mark("passive");
    if (space == RDMA_PS_TCP) {
        show_event(passive);
    }
    mark("established");
    show_qp(client->qp);
    show_qp(server->qp);

    if (space == RDMA_PS_TCP) {
        MUST(rdma_disconnect(client));
        show_event(passive);
        MUST(rdma_disconnect(server));
        show_event(active);
    }
    rdma_destroy_ep(client);
    rdma_destroy_ep(server);
    rdma_destroy_ep(listener);
    rdma_destroy_event_channel(active);
    rdma_destroy_event_channel(passive);
    rdma_freeaddrinfo(info);
}

int main(void) {
    struct rdma_conn_param plain = {"data", 4, 0, 0, 1, 3, 2, 0, 0};
    struct rdma_conn_param reading = {NULL, 0, 4, 4, 0, 7, 7, 0, 0};
    observe_connection("7001", RDMA_PS_TCP, NULL);
    observe_connection("7002", RDMA_PS_TCP, &plain);
    observe_connection("7003", RDMA_PS_TCP, &reading);
    observe_connection("7004", RDMA_PS_UDP, &plain);
    return 0;
}
