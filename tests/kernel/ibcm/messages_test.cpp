// Every message and event, through two services and with all the private data that fits.
#include "kernel/ibcm/rig.hpp"

using namespace hawser::test;

namespace {

CmEvent expect_with_data(const Program& program, ib_cm_event_type type, size_t size, ib_cm_state state,
                         ib_cm_lap_state lap_state = IB_CM_LAP_IDLE) {
    CmEvent event = program.expect(type);
    if (size > 0) {
        assert_pattern(event->private_data, size);
    } else {
        assert_null(event->private_data);
    }
    ib_cm_state left_in{};
    ib_cm_lap_state lap_left_in{};
    assert_ok(ib_cm_event_state(event.get(), &left_in, &lap_left_in));
    assert_int_equal(left_in, state);
    assert_int_equal(lap_left_in, lap_state);
    return event;
}

void expect_timeout(const Program& program, ib_cm_event_type type, ib_cm_state state) {
    assert_int_equal(expect_with_data(program, type, 0, state)->param.send_status, IBV_WC_RESP_TIMEOUT_ERR);
}

void check_request(const ib_cm_req_event_param& got, Rig& rig, uint32_t qpn) {
    assert_ptr_equal(got.listen_id, rig.listener);
    assert_int_equal(got.port, 1);
    assert_memory_equal(&got.primary_path->dgid, &rig.client.path.sgid, 16);
    assert_memory_equal(&got.primary_path->sgid, &rig.client.path.dgid, 16);
    assert_int_equal(got.primary_path->mtu, IBV_MTU_1024);
    assert_int_equal(got.alternate_path->traffic_class, 32);
    assert_int_equal(got.remote_ca_guid, ibv_get_device_guid(rig.client.verbs->device));
    assert_int_equal(got.remote_qpn, qpn);
    assert_int_equal(got.qp_type, IBV_QPT_RC);
    assert_int_equal(got.starting_psn, 0xabcdef);
    assert_int_equal(got.responder_resources, 5);
    assert_int_equal(got.initiator_depth, 3);
    assert_int_equal(got.local_cm_response_timeout, 22);
    assert_int_equal(got.remote_cm_response_timeout, 23);
    assert_int_equal(got.retry_count, 6);
    assert_int_equal(got.rnr_retry_count, 4);
    assert_true(got.flow_control == 1 && got.srq == 0);
}

}  // namespace

TEST(a_connection_from_request_to_timewait) {
    Rig rig;
    ib_cm_id* active = rig.client.create();
    std::vector<uint8_t> data = pattern(92);
    ibv_sa_path_rec alternate = rig.client.path;
    alternate.traffic_class = 32;
    ib_cm_req_param req{&rig.client.path,
                        &alternate,
                        htobe64(test_service),
                        77,
                        IBV_QPT_RC,
                        0xabcdef,
                        data.data(),
                        92,
                        0,
                        3,
                        5,
                        22,
                        1,
                        23,
                        6,
                        4,
                        1,
                        0};
    assert_ok(ib_cm_send_req(active, &req));
    const CmEvent request = expect_with_data(rig.server, IB_CM_REQ_RECEIVED, 92, IB_CM_REQ_RCVD);
    check_request(request->param.req_rcvd, rig, 77);
    ib_cm_id* passive = request->cm_id;

    assert_ok(ib_cm_send_mra(passive, 24, pattern(222).data(), 222));
    assert_int_equal(expect_with_data(rig.client, IB_CM_MRA_RECEIVED, 222, IB_CM_MRA_REQ_RCVD)
                         ->param.mra_rcvd.service_timeout,
                     24);

    data = pattern(196);
    ib_cm_rep_param rep{88, 0x123456, data.data(), 196, 2, 1, 0, 1, 0, 3, 1};
    assert_ok(ib_cm_send_rep(passive, &rep));
    const auto got = expect_with_data(rig.client, IB_CM_REP_RECEIVED, 196, IB_CM_REP_RCVD)->param.rep_rcvd;
    assert_int_equal(got.remote_ca_guid, ibv_get_device_guid(rig.server.verbs->device));
    assert_true(got.remote_qpn == 88 && got.starting_psn == 0x123456);
    assert_true(got.responder_resources == 1 && got.initiator_depth == 2);
    assert_true(got.failover_accepted == 1 && got.flow_control == 0 && got.rnr_retry_count == 3 &&
                got.srq == 1);

    assert_ok(ib_cm_send_mra(active, 24, pattern(222).data(), 222));
    expect_with_data(rig.server, IB_CM_MRA_RECEIVED, 222, IB_CM_MRA_REP_RCVD);
    assert_ok(ib_cm_send_rtu(active, pattern(224).data(), 224));
    expect_with_data(rig.server, IB_CM_RTU_RECEIVED, 224, IB_CM_ESTABLISHED);

    ib_cm_attr_param ours{};
    ib_cm_attr_param theirs{};
    assert_ok(ib_cm_attr_id(active, &ours));
    assert_ok(ib_cm_attr_id(passive, &theirs));
    assert_true(ours.local_id == theirs.remote_id && ours.remote_id == theirs.local_id && ours.local_id != 0);
    assert_int_equal(theirs.service_id, htobe64(test_service));

    assert_ok(ib_cm_send_dreq(passive, pattern(220).data(), 220));
    expect_with_data(rig.client, IB_CM_DREQ_RECEIVED, 220, IB_CM_DREQ_RCVD);
    assert_ok(ib_cm_send_drep(active, pattern(224).data(), 224));
    expect_with_data(rig.server, IB_CM_DREP_RECEIVED, 224, IB_CM_TIMEWAIT);
    expect_with_data(rig.server, IB_CM_TIMEWAIT_EXIT, 0, IB_CM_IDLE);
    expect_with_data(rig.client, IB_CM_TIMEWAIT_EXIT, 0, IB_CM_IDLE);
}

TEST(a_rejection_carries_its_ari_and_length) {
    Rig rig;
    for (const uint8_t length : {uint8_t{72}, uint8_t{5}}) {
        assert_ok(ib_cm_send_rej(rig.request().passive, IB_CM_REJ_PORT_REDIRECT, pattern(length).data(),
                                 length, pattern(148).data(), 148));
        const CmEvent event = expect_with_data(rig.client, IB_CM_REJ_RECEIVED, 148, IB_CM_IDLE);
        assert_int_equal(event->param.rej_rcvd.reason, IB_CM_REJ_PORT_REDIRECT);
        assert_int_equal(event->param.rej_rcvd.ari_length, length);
        assert_pattern(event->param.rej_rcvd.ari, length);
    }
    rig.client.send_request(test_service + 1);
    const CmEvent event = rig.client.expect(IB_CM_REJ_RECEIVED);
    assert_int_equal(event->param.rej_rcvd.reason, IB_CM_REJ_INVALID_SERVICE_ID);
    assert_true(event->param.rej_rcvd.ari == nullptr && event->param.rej_rcvd.ari_length == 0);
}

TEST(an_alternate_path_is_proposed_and_answered) {
    Rig rig;
    const auto [active, passive] = rig.connect();
    ibv_sa_path_rec alternate = rig.client.path;
    alternate.traffic_class = 96;
    assert_ok(ib_cm_send_lap(active, &alternate, pattern(168).data(), 168));
    assert_errno(ib_cm_send_lap(active, &alternate, nullptr, 0), EINVAL);
    const CmEvent lap =
        expect_with_data(rig.server, IB_CM_LAP_RECEIVED, 168, IB_CM_ESTABLISHED, IB_CM_LAP_RCVD);
    assert_int_equal(lap->param.lap_rcvd.alternate_path->traffic_class, 96);
    assert_memory_equal(&lap->param.lap_rcvd.alternate_path->dgid, &alternate.sgid, 16);

    assert_ok(ib_cm_send_mra(passive, 24, pattern(222).data(), 222));
    expect_with_data(rig.client, IB_CM_MRA_RECEIVED, 222, IB_CM_ESTABLISHED, IB_CM_MRA_LAP_RCVD);
    ib_cm_lap_state lap_state{};
    assert_ok(ib_cm_query_state(passive, nullptr, &lap_state));
    assert_int_equal(lap_state, IB_CM_MRA_LAP_SENT);

    assert_ok(
        ib_cm_send_apr(passive, IB_CM_APR_IS_CURRENT, pattern(72).data(), 72, pattern(148).data(), 148));
    const CmEvent apr = expect_with_data(rig.client, IB_CM_APR_RECEIVED, 148, IB_CM_ESTABLISHED);
    assert_int_equal(apr->param.apr_rcvd.ap_status, IB_CM_APR_IS_CURRENT);
    assert_int_equal(apr->param.apr_rcvd.info_len, 72);
    assert_pattern(apr->param.apr_rcvd.apr_info, 72);

    assert_ok(ib_cm_send_lap(active, &alternate, nullptr, 0));
    rig.server.expect(IB_CM_LAP_RECEIVED);
    assert_ok(ib_cm_send_apr(passive, IB_CM_APR_SUCCESS, nullptr, 0, nullptr, 0));
    rig.client.expect(IB_CM_APR_RECEIVED);
    ibv_qp_attr attr{.qp_state = IBV_QPS_RTS};
    int mask = 0;
    assert_ok(ib_cm_init_qp_attr(active, &attr, &mask));
    assert_int_equal(mask, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
    assert_int_equal(attr.alt_ah_attr.grh.traffic_class, 96);
    assert_ok(ib_cm_notify(active, IBV_EVENT_PATH_MIG));
}

TEST(sidr_carries_info_and_data) {
    Rig rig;
    std::vector<uint8_t> data = pattern(216);
    ib_cm_sidr_req_param req{&rig.client.path, htobe64(test_service), 20000, data.data(), 216, 0};
    assert_ok(ib_cm_send_sidr_req(rig.client.create(), &req));
    const CmEvent request = expect_with_data(rig.server, IB_CM_SIDR_REQ_RECEIVED, 216, IB_CM_SIDR_REQ_RCVD);
    assert_ptr_equal(request->param.sidr_req_rcvd.listen_id, rig.listener);
    assert_true(request->param.sidr_req_rcvd.port == 1 && request->param.sidr_req_rcvd.pkey == 0xffff);

    data = pattern(136);
    std::vector<uint8_t> info = pattern(72);
    ib_cm_sidr_rep_param rep{0x123456, 0x89abcdef, IB_SIDR_REDIRECT, info.data(), 72, data.data(), 136};
    assert_ok(ib_cm_send_sidr_rep(request->cm_id, &rep));
    const CmEvent reply = expect_with_data(rig.client, IB_CM_SIDR_REP_RECEIVED, 136, IB_CM_IDLE);
    const auto& got = reply->param.sidr_rep_rcvd;
    assert_true(got.status == IB_SIDR_REDIRECT && got.qpn == 0x123456 && got.qkey == 0x89abcdef);
    assert_int_equal(got.info_len, 72);
    assert_pattern(got.info, 72);
}

TEST(each_unanswered_message_ends_in_its_error) {
    Rig rig;
    ib_cm_req_param hasty = rig.client.request();
    hasty.remote_cm_response_timeout = hasty.local_cm_response_timeout = 16;
    hasty.max_cm_retries = 2;
    const auto request = [&] {
        hasty.qp_num = fresh_qpn();
        ib_cm_id* active = rig.client.create();
        assert_ok(ib_cm_send_req(active, &hasty));
        return Rig::Ends{active, rig.server.expect(IB_CM_REQ_RECEIVED)->cm_id};
    };
    request();
    expect_timeout(rig.client, IB_CM_REQ_ERROR, IB_CM_IDLE);

    accept_request(request().passive);
    rig.client.expect(IB_CM_REP_RECEIVED);
    expect_timeout(rig.server, IB_CM_REP_ERROR, IB_CM_IDLE);

    const Rig::Ends ends = request();
    accept_request(ends.passive);
    assert_ok(ib_cm_notify(ends.passive, IBV_EVENT_COMM_EST));
    expect_with_data(rig.server, IB_CM_USER_ESTABLISHED, 0, IB_CM_ESTABLISHED);
    assert_errno(ib_cm_notify(ends.passive, IBV_EVENT_COMM_EST), EISCONN);
    assert_ok(ib_cm_send_rtu(rig.client.expect(IB_CM_REP_RECEIVED)->cm_id, nullptr, 0));

    assert_ok(ib_cm_send_lap(ends.active, &rig.client.path, nullptr, 0));
    rig.server.expect(IB_CM_LAP_RECEIVED);
    expect_timeout(rig.client, IB_CM_LAP_ERROR, IB_CM_ESTABLISHED);

    assert_ok(ib_cm_send_dreq(ends.active, nullptr, 0));
    rig.server.expect(IB_CM_DREQ_RECEIVED);
    expect_timeout(rig.client, IB_CM_DREQ_ERROR, IB_CM_TIMEWAIT);

    ib_cm_sidr_req_param lookup{&rig.client.path, htobe64(test_service), 50, nullptr, 0, 2};
    assert_ok(ib_cm_send_sidr_req(rig.client.create(), &lookup));
    rig.server.expect(IB_CM_SIDR_REQ_RECEIVED);
    expect_timeout(rig.client, IB_CM_SIDR_REQ_ERROR, IB_CM_IDLE);
}

TEST(masks_and_assigned_service_ids_are_reached) {
    Rig rig;
    int context = 0;
    ib_cm_id* masked = rig.server.create(&context);
    assert_ok(ib_cm_listen(masked, htobe64(0x3000000000000000), htobe64(0xffffffffffffff00)));
    assert_errno(ib_cm_listen(rig.server.create(), htobe64(0x3000000000000007), 0), EBUSY);
    rig.client.send_request(0x3000000000000099);
    const CmEvent request = rig.server.expect(IB_CM_REQ_RECEIVED);
    assert_ptr_equal(request->param.req_rcvd.listen_id, masked);
    assert_ptr_equal(request->cm_id->context, &context);

    ib_cm_id* assigned = rig.server.create();
    assert_ok(ib_cm_listen(assigned, IB_CM_ASSIGN_SERVICE_ID, 0));
    ib_cm_attr_param attr{};
    assert_ok(ib_cm_attr_id(assigned, &attr));
    assert_int_equal(attr.service_id & IB_CM_ASSIGN_SERVICE_ID_MASK, IB_CM_ASSIGN_SERVICE_ID);
    rig.client.send_request(be64toh(attr.service_id));
    assert_ptr_equal(rig.server.expect(IB_CM_REQ_RECEIVED)->param.req_rcvd.listen_id, assigned);
}

TEST(one_device_connects_to_itself_on_a_new_address) {
    const Ibcmd service{Side::a};
    Program program{Side::a};
    program.listen();
    program.path.sgid = program.path.dgid = gid_of("192.0.2.77");
    ib_cm_id* active = program.create();
    ib_cm_req_param param = program.request();
    assert_errno(ib_cm_send_req(active, &param), EINVAL);
    shell("ip address add 192.0.2.77/24 dev veth0");
    assert_true(eventually([&] { return ib_cm_send_req(active, &param) == 0; }));
    ib_cm_id* passive = program.expect(IB_CM_REQ_RECEIVED)->cm_id;
    accept_request(passive);
    assert_ptr_equal(program.expect(IB_CM_REP_RECEIVED)->cm_id, active);
    assert_ok(ib_cm_destroy_id(active));
    assert_ptr_equal(program.expect(IB_CM_REJ_RECEIVED)->cm_id, passive);
    shell("ip address del 192.0.2.77/24 dev veth0");
}
