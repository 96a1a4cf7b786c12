// What only the InfiniBand transport has, here on RoCE.
#include <fcntl.h>
#include <infiniband/ib.h>

#include <thread>

#include "cards/needs.hpp"
#include "kernel/rdmacm/fixtures.hpp"

using namespace hawser::test;

namespace {

void move_own_qp(rdma_cm_id* id, ibv_qp* qp) {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        ibv_qp_attr attributes{.qp_state = state};
        int mask = 0;
        assert_ok(rdma_init_qp_attr(id, &attributes, &mask));
        assert_int_equal(ibv_modify_qp(qp, &attributes, mask), 0);
    }
}

ibv_qp* make_own_qp(rdma_cm_id* id) {
    ibv_qp_init_attr attributes = small_qp();
    attributes.send_cq = attributes.recv_cq = ibv_create_cq(id->verbs, 8, nullptr, nullptr, 0);
    ibv_qp* qp = ibv_create_qp(id->pd, &attributes);
    assert_non_null(qp);
    return qp;
}

void destroy_own_qp(ibv_qp* qp) {
    ibv_cq* cq = qp->send_cq;
    assert_int_equal(ibv_destroy_qp(qp), 0);
    assert_int_equal(ibv_destroy_cq(cq), 0);
}

}  // namespace

TEST(a_program_can_move_its_own_qp) {
    Ends ends;
    ibv_qp* qp = make_own_qp(ends.client);
    rdma_conn_param parameters{.retry_count = 7, .qp_num = qp->qp_num};
    assert_int_equal(ends.request(&parameters)->param.conn.qp_num, qp->qp_num);
    assert_errno(rdma_establish(ends.client), EINVAL);
    add_qp(ends.server);
    assert_ok(rdma_accept(ends.server, nullptr));
    expect(ends.active, RDMA_CM_EVENT_CONNECT_RESPONSE);
    move_own_qp(ends.client, qp);
    assert_ok(rdma_establish(ends.client));
    expect(ends.passive, RDMA_CM_EVENT_ESTABLISHED);
    assert_errno(rdma_establish(ends.client), EINVAL);
    destroy_own_qp(qp);
}

TEST(a_synchronous_disconnect_does_not_wait_for_a_connection_never_confirmed) {
    Ends ends;
    const IdOwner client = route_to(nullptr, ends.port);
    rdma_conn_param no_qp{.qp_num = 5000};
    std::thread connecting{[&] { assert_ok(rdma_connect(client, &no_qp)); }};
    ends.server.reset(expect(ends.passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id);
    add_qp(ends.server);
    assert_ok(rdma_accept(ends.server, nullptr));
    connecting.join();
    assert_ok(rdma_disconnect(client));
    assert_int_equal(client->event->event, RDMA_CM_EVENT_CONNECT_RESPONSE);
}

TEST(a_qp_that_the_program_stored_or_reset_still_reaches_rts) {
    Ends ends;
    ends.client->qp = make_own_qp(ends.client);
    ends.request();
    add_qp(ends.server);
    ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
    assert_int_equal(ibv_modify_qp(ends.server->qp, &reset, IBV_QP_STATE), 0);
    assert_ok(rdma_accept(ends.server, nullptr));
    expect(ends.active, RDMA_CM_EVENT_ESTABLISHED);
    assert_int_equal(query_qp(ends.client->qp).qp_state, IBV_QPS_RTS);
    assert_int_equal(query_qp(ends.server->qp).qp_state, IBV_QPS_RTS);
    destroy_own_qp(std::exchange(ends.client->qp, nullptr));
}

TEST(read_depths_and_access_follow_the_negotiation) {
    Ends ends;
    add_qp(ends.client);
    rdma_conn_param parameters{.responder_resources = 0, .initiator_depth = 3};
    ends.request(&parameters);
    ends.answer();
    const ibv_qp_attr client = query_qp(ends.client->qp);
    const ibv_qp_attr server = query_qp(ends.server->qp);
    constexpr unsigned classic = 0xF;  // newer kernels grant flushes too
    assert_int_equal(client.qp_access_flags & classic, IBV_ACCESS_REMOTE_WRITE);
    assert_int_equal(server.qp_access_flags & classic,
                     IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
    assert_in_range(client.max_rd_atomic, 3, 4);  // the driver rounds up
    assert_int_equal(server.max_rd_atomic, 0);
}

TEST(too_much_private_data_is_refused_and_can_be_retried) {
    Ends ends;
    add_qp(ends.client);
    const char data[57] = {};
    rdma_conn_param parameters{data, 57};
    assert_errno(rdma_connect(ends.client, &parameters), EINVAL);
    ends.request();
    ends.answer();
}

TEST(a_failed_transition_gives_its_errno_and_hides_the_aftermath) {
    Ends ends;
    add_qp(ends.client);
    ends.request();
    ibv_qp_attr broken{.qp_state = IBV_QPS_ERR};
    assert_int_equal(ibv_modify_qp(ends.client->qp, &broken, IBV_QP_STATE), 0);
    add_qp(ends.server);
    assert_ok(rdma_accept(ends.server, nullptr));
    assert_int_equal(expect(ends.active, RDMA_CM_EVENT_CONNECT_ERROR)->status, -EINVAL);
    ends.server.reset();
    assert_true(event_waits(ends.active, 10000));
    assert_ok(fcntl(ends.active->fd, F_SETFL, O_NONBLOCK));
    rdma_cm_event* event = nullptr;
    assert_errno(rdma_get_cm_event(ends.active, &event), EAGAIN);
}

TEST(ece_travels_and_has_a_reject_of_its_own) {
    Ends ends;
    ibv_ece offer{0x123456, 7, 0};
    assert_ok(rdma_set_local_ece(ends.client, &offer));
    rdma_conn_param parameters{.qp_num = 77};
    ends.request(&parameters);
    ibv_ece seen{};
    assert_ok(rdma_get_remote_ece(ends.server, &seen));
    assert_memory_equal(&seen, &offer, sizeof offer);
    assert_ok(rdma_reject_ece(ends.server, nullptr, 0));
    assert_int_equal(expect(ends.active, RDMA_CM_EVENT_REJECTED)->status, 35);
}

TEST(notify_establishes_a_connection_whose_last_message_is_late) {
    Ends ends;
    rdma_conn_param parameters{.qp_num = 77};
    ends.request(&parameters);
    add_qp(ends.server);
    assert_ok(rdma_accept(ends.server, nullptr));
    assert_ok(rdma_notify(ends.server, IBV_EVENT_COMM_EST));
    expect(ends.passive, RDMA_CM_EVENT_ESTABLISHED);
}

TEST(the_ib_port_space_connects) {
    Ends ends{RDMA_PS_IB};
    ends.establish();
    send_greeting(ends.client, ends.server);
}

TEST(datagrams_reach_a_resolved_service) {
    Ends ends{RDMA_PS_UDP};
    add_qp(ends.client);
    ends.request();
    const EventOwner reply = ends.answer();
    assert_int_equal(reply->param.ud.qp_num, ends.server->qp->qp_num);
    assert_int_equal(query_qp(ends.server->qp).qkey, reply->param.ud.qkey);

    char received[40 + 3] = {};
    char sent[] = "hi";
    const Held<ibv_mr> region{rdma_reg_msgs(ends.server, received, sizeof received)};
    const Held<ibv_mr> source{rdma_reg_msgs(ends.client, sent, sizeof sent)};
    ibv_ah* way = ibv_create_ah(ends.client->pd, &reply->param.ud.ah_attr);
    assert_non_null(way);
    ibv_wc completion{};
    assert_ok(rdma_post_recv(ends.server, nullptr, received, sizeof received, region));
    assert_ok(rdma_post_ud_send(ends.client, nullptr, sent, 3, source, IBV_SEND_INLINE, way,
                                reply->param.ud.qp_num));
    expect_success(rdma_get_recv_comp(ends.server, &completion), completion);
    assert_string_equal(received + 40, "hi");
    expect_success(rdma_get_send_comp(ends.client, &completion), completion);
    ibv_destroy_ah(way);
}

TEST(multicast_joins_report_their_context_and_leave) {
    need_multicast();
    const ChannelOwner channel = make_channel();
    const IdOwner id = make_id(channel, RDMA_PS_UDP);
    SocketAddress group{"239.1.2.3", 0};
    assert_ok(rdma_bind_addr(id, SocketAddress{address_a(), 0}));
    add_qp(id);
    assert_ok(rdma_join_multicast(id, group, &group));
    assert_ptr_equal(expect(channel, RDMA_CM_EVENT_MULTICAST_JOIN)->param.ud.private_data, &group);
    assert_ok(rdma_leave_multicast(id, group));
    assert_errno(rdma_leave_multicast(id, group), EADDRNOTAVAIL);

    rdma_cm_join_mc_attr_ex join{RDMA_CM_JOIN_MC_ATTR_ADDRESS, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, group};
    assert_errno(rdma_join_multicast_ex(id, &join, nullptr), EINVAL);
    join.comp_mask = 7;
    assert_errno(rdma_join_multicast_ex(id, &join, nullptr), ENOTSUP);
    join.comp_mask = 3;
    assert_ok(rdma_join_multicast_ex(id, &join, nullptr));
    expect(channel, RDMA_CM_EVENT_MULTICAST_JOIN);
}

TEST(a_qp_stays_in_a_group_until_the_last_join_is_left) {
    need_multicast();
    const IdOwner id = make_id(nullptr, RDMA_PS_UDP);
    SocketAddress group{"239.1.2.7", 0};
    assert_ok(rdma_bind_addr(id, SocketAddress{address_a(), 0}));
    add_qp(id);
    assert_ok(rdma_join_multicast(id, group, nullptr));
    assert_ok(rdma_join_multicast(id, group, nullptr));
    const ibv_ah_attr joined = id->event->param.ud.ah_attr;
    assert_ok(rdma_leave_multicast(id, group));
    assert_int_equal(ibv_detach_mcast(id->qp, &joined.grh.dgid, joined.dlid), 0);
    assert_int_equal(ibv_attach_mcast(id->qp, &joined.grh.dgid, joined.dlid), 0);
    assert_ok(rdma_leave_multicast(id, group));
    assert_int_equal(ibv_detach_mcast(id->qp, &joined.grh.dgid, joined.dlid), EINVAL);
}

TEST(a_qp_that_is_still_in_a_group_can_be_destroyed) {
    need_multicast();
    const IdOwner id = make_id(nullptr, RDMA_PS_UDP);
    assert_ok(rdma_bind_addr(id, SocketAddress{address_a(), 0}));
    add_qp(id);
    assert_ok(rdma_join_multicast(id, SocketAddress{"239.1.2.4", 0}, nullptr));
    rdma_destroy_qp(id);
    assert_int_equal(kernel_resources("qp"), 0);
}

TEST(a_wildcard_native_address_binds) {
    const auto any = address_info(
        "::", "7000", {RAI_PASSIVE | RAI_FAMILY | RAI_NUMERICHOST, AF_IB, IBV_QPT_RC, RDMA_PS_IB});
    const IdOwner id = make_id(nullptr, RDMA_PS_IB);
    assert_ok(rdma_bind_addr(id, any->ai_src_addr));
    assert_int_equal(rdma_get_local_addr(id)->sa_family, AF_IB);
    assert_int_equal(rdma_get_src_port(id), htons(7000));
}
