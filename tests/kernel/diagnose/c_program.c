/* An ordinary rdma_cm program that prints nothing of its failures, so all words are the library's.
 *
 *   c-program connect HOST PORT [PRIVATE_DATA_BYTES]    with an event channel
 *   c-program connect-sync | connect-datagram | rsocket HOST PORT
 *   c-program listen HOST PORT                          only binds and listens
 *   c-program accept | reject | reject-ece | ignore HOST PORT     serves for ever
 *
 * $FROM is the local address to connect from.
 */
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct rdma_event_channel* channel;
static struct rdma_cm_id* id;

static void must(int returned) {
    if (returned != 0) {
        _exit(1);
    }
}

static void expect(enum rdma_cm_event_type type) {
    struct rdma_cm_event* event = NULL;
    if (channel != NULL) {
        must(rdma_get_cm_event(channel, &event));
        must(event->event != type);
        must(rdma_ack_cm_event(event));
    }
}

static void make_qp(struct rdma_cm_id* owner) {
    struct ibv_qp_init_attr attributes = {.cap = {1, 1, 1, 1, 0}, .qp_type = owner->qp_type};
    must(rdma_create_qp(owner, NULL, &attributes));
}

static void connect_to(struct sockaddr* peer, uint8_t data_length) {
    static const char data[255];
    struct rdma_conn_param parameters = {.private_data = data, .private_data_len = data_length};
    struct addrinfo* from = NULL;
    must(getenv("FROM") != NULL && getaddrinfo(getenv("FROM"), NULL, NULL, &from) != 0);
    must(rdma_resolve_addr(id, from != NULL ? from->ai_addr : NULL, peer, 500));
    expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    must(rdma_resolve_route(id, 500));
    expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
    make_qp(id);
    must(rdma_connect(id, &parameters));
    expect(RDMA_CM_EVENT_ESTABLISHED);
}

static void serve(const char* manner) {
    for (;;) {
        struct rdma_cm_event* event = NULL;
        must(rdma_get_cm_event(channel, &event));
        if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
            if (strcmp(manner, "accept") == 0) {
                make_qp(event->id);
                rdma_accept(event->id, NULL);
            } else if (strcmp(manner, "reject") == 0) {
                rdma_reject(event->id, NULL, 0);
            } else if (strcmp(manner, "reject-ece") == 0) {
                rdma_reject_ece(event->id, NULL, 0);
            }
        }
        must(rdma_ack_cm_event(event));
    }
}

int main(int argc, char** argv) {
    struct addrinfo* address = NULL;
    if (argc < 4 || getaddrinfo(argv[2], argv[3], NULL, &address) != 0) {
        return 2;
    }
    const char* mode = argv[1];
    if (strcmp(mode, "rsocket") == 0) {
        _exit(rconnect(rsocket(address->ai_family, SOCK_STREAM, 0), address->ai_addr, address->ai_addrlen) !=
              0);
    }
    if (strcmp(mode, "connect-sync") != 0) {
        channel = rdma_create_event_channel();
        must(channel == NULL);
    }
    must(rdma_create_id(channel, &id, NULL,
                        strcmp(mode, "connect-datagram") == 0 ? RDMA_PS_UDP : RDMA_PS_TCP));
    if (strncmp(mode, "connect", strlen("connect")) == 0) {
        connect_to(address->ai_addr, argc > 4 ? (uint8_t)strtoul(argv[4], NULL, 10) : 0);
    } else {
        must(rdma_bind_addr(id, address->ai_addr));
        must(rdma_listen(id, 0));
        if (strcmp(mode, "listen") != 0) {
            serve(mode);
        }
    }
    _exit(0);
}
