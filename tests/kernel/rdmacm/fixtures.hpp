// Owners and short forms for tests of the C API, which run on a real kernel or on the scripted one.
#pragma once

#include <poll.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::test {

struct DestroyRdmaObject {
    void operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
    void operator()(rdma_cm_id* id) const { rdma_destroy_ep(id); }
    void operator()(rdma_cm_event* event) const { rdma_ack_cm_event(event); }
    void operator()(rdma_addrinfo* list) const { rdma_freeaddrinfo(list); }
    void operator()(ibv_context** list) const { rdma_free_devices(list); }
    void operator()(ibv_mr* mr) const { ibv_dereg_mr(mr); }
};

template <class Object>
struct Held : std::unique_ptr<Object, DestroyRdmaObject> {
    using std::unique_ptr<Object, DestroyRdmaObject>::unique_ptr;
    operator Object*() const { return this->get(); }
};

using ChannelOwner = Held<rdma_event_channel>;
using IdOwner = Held<rdma_cm_id>;
using EventOwner = Held<rdma_cm_event>;

inline ChannelOwner make_channel() {
    ChannelOwner channel{rdma_create_event_channel()};
    assert_ok(channel ? 0 : -1);
    return channel;
}

inline IdOwner make_id(rdma_event_channel* channel, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = nullptr;
    assert_ok(rdma_create_id(channel, &id, nullptr, space));
    return IdOwner{id};
}

inline bool event_waits(rdma_event_channel* channel, int milliseconds = 0) {
    pollfd readable{channel->fd, POLLIN, 0};
    return poll(&readable, 1, milliseconds) == 1;
}

inline EventOwner expect(rdma_event_channel* channel, rdma_cm_event_type type) {
    rdma_cm_event* event = nullptr;
    assert_ok(rdma_get_cm_event(channel, &event));
    if (event->event != type) {
        fail_test("got %s, status %d; expected %s", rdma_event_str(event->event), event->status,
                  rdma_event_str(type));
    }
    return EventOwner{event};
}

inline ibv_qp_init_attr small_qp(ibv_qp_type type = IBV_QPT_RC) {
    return {.cap = {4, 4, 1, 1, 16}, .qp_type = type, .sq_sig_all = 1};
}

inline void add_qp(rdma_cm_id* id) {
    ibv_qp_init_attr attributes = small_qp(id->qp_type);
    assert_ok(rdma_create_qp(id, nullptr, &attributes));
}

inline ibv_qp_attr query_qp(ibv_qp* qp) {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr unused{};
    constexpr int wanted =
        IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC;
    assert_int_equal(ibv_query_qp(qp, &attributes, wanted, &unused), 0);
    return attributes;
}

inline IdOwner listen_on(rdma_event_channel* channel, uint16_t port, rdma_port_space space = RDMA_PS_TCP) {
    IdOwner id = make_id(channel, space);
    assert_ok(rdma_bind_addr(id, SocketAddress{address_a(), port}));
    assert_ok(rdma_listen(id, 64));
    return id;
}

inline IdOwner route_to(rdma_event_channel* channel, uint16_t port, rdma_port_space space = RDMA_PS_TCP,
                        sockaddr* source = nullptr) {
    IdOwner id = make_id(channel, space);
    assert_ok(rdma_resolve_addr(id, source, SocketAddress{address_a(), port}, 5000));
    if (channel != nullptr) {
        expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    }
    assert_ok(rdma_resolve_route(id, 5000));
    if (channel != nullptr) {
        expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    }
    return id;
}

// With a QP, and from the second device to the first, so that packets cross the link between them.
inline IdOwner route_across(rdma_event_channel* channel, uint16_t port) {
    IdOwner id = route_to(channel, port, RDMA_PS_TCP, SocketAddress{address_b(), 0});
    add_qp(id);
    return id;
}

// Both ends of one connection, which a test takes a step at a time.
struct Ends {
    explicit Ends(rdma_port_space space = RDMA_PS_TCP)
        : listener(listen_on(passive, port, space)), client(route_to(active, port, space)) {}

    EventOwner request(rdma_conn_param* parameters = nullptr) {
        assert_ok(rdma_connect(client, parameters));
        EventOwner event = expect(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
        server.reset(event->id);
        return event;
    }

    EventOwner answer(rdma_conn_param* parameters = nullptr) {
        add_qp(server);
        assert_ok(rdma_accept(server, parameters));
        EventOwner event = expect(active, RDMA_CM_EVENT_ESTABLISHED);
        if (server->qp_type != IBV_QPT_UD) {
            expect(passive, RDMA_CM_EVENT_ESTABLISHED);
        }
        return event;
    }

    void establish() {
        add_qp(client);
        request();
        answer();
    }

    void establish_across() {
        client = route_across(active, port);
        request();
        answer();
    }

    uint16_t port = fresh_port();
    ChannelOwner passive = make_channel();
    ChannelOwner active = make_channel();
    IdOwner listener;
    IdOwner client;
    IdOwner server;
};

inline void expect_success(int found, const ibv_wc& completion) {
    assert_int_equal(found, 1);
    assert_string_equal(ibv_wc_status_str(completion.status), "success");
}

inline void send_greeting(rdma_cm_id* from, rdma_cm_id* to) {
    char sent[] = "hello";
    char received[sizeof sent] = {};
    const Held<ibv_mr> region{rdma_reg_msgs(to, received, sizeof received)};
    const Held<ibv_mr> source{rdma_reg_msgs(from, sent, sizeof sent)};  // not every card sends inline
    ibv_wc completion{};
    assert_ok(rdma_post_recv(to, nullptr, received, sizeof received, region));
    assert_ok(rdma_post_send(from, nullptr, sent, sizeof sent, source, IBV_SEND_INLINE));
    expect_success(rdma_get_send_comp(from, &completion), completion);
    expect_success(rdma_get_recv_comp(to, &completion), completion);
    assert_string_equal(received, sent);
}

inline Held<rdma_addrinfo> address_info(const char* node, const char* service, rdma_addrinfo hints = {}) {
    rdma_addrinfo* list = nullptr;
    assert_int_equal(rdma_getaddrinfo(node, service, &hints, &list), 0);
    return Held<rdma_addrinfo>{list};
}

}  // namespace hawser::test
