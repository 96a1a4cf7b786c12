// The state machine, above all with InfiniBand addressing, which the guest can't offer.
#include "support/test.hpp"
#include "unit/ibcm/hosts.hpp"

using namespace hawser;
using namespace hawser::ibcmd;
using namespace hawser::ibcmd::test;

namespace {

CmMessage only_message(Host& host) {
    const std::vector<AddressedMessage> sent = host.sent();
    assert_int_equal(sent.size(), 1);
    return sent[0].message;
}

void assert_same(const CmMessage& a, const CmMessage& b) {
    assert_memory_equal(encode(a, standard_class).data(), encode(b, standard_class).data(), sizeof(Mad));
}

ib_uverbs_qp_attr attributes(Host& host, Handle id, ibv_qp_state target) {
    return host.run(ucm::InitQpAttr{{.id = id, .qp_state = target}});
}

constexpr uint32_t basic_rtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr uint32_t responder_rtr = basic_rtr | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr uint32_t basic_rts = IBV_QP_STATE | IBV_QP_SQ_PSN;
constexpr uint32_t requester_rts =
    basic_rts | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT;

}  // namespace

TEST(time_outs_are_rounded_as_linux_does) {
    assert_int_equal(duration_of(0).count(), 1);
    assert_int_equal(duration_of(20).count(), 4096);
    assert_int_equal(duration_of(200).count(), 1 << 23);
    assert_int_equal(ack_timeout(15, 10), 15);
    assert_int_equal(ack_timeout(15, 13), 16);
    assert_int_equal(ack_timeout(15, 18), 19);
    assert_int_equal(ack_timeout(31, 63), 31);
}

TEST(qp_attributes_on_infiniband_with_an_alternate_path) {
    Pair pair;
    pair.client.path.slid = base::big_endian<uint16_t>(0x112);
    pair.client.path.pkey = base::big_endian<uint16_t>(0x0005);
    pair.client.path.sl = 6;
    pair.client.path.rate = IBV_RATE_40_GBPS;
    Path alternate = path_between(1, 2, 2);
    alternate.pkey = pair.client.path.pkey;
    ucm::SendReq req = pair.client.request();
    req.alternate_path = ucm::address_of(&alternate);
    req.psn = 111;
    req.initiator_depth = 4;
    req.retry_count = 6;
    req.rnr_retry_count = 5;
    const auto event = pair.request(req).u.req_resp;
    assert_int_equal(event.primary_path.dlid, pair.client.path.slid);
    assert_true(event.primary_path.reversible == 1 && event.primary_path.packet_life_time == 14);
    assert_int_equal(event.alternate_path.slid, alternate.dlid);

    const auto init = attributes(pair.client, pair.active, IBV_QPS_INIT);
    assert_true(init.pkey_index == 2 && init.port_num == 1 &&
                init.qp_access_flags == IBV_ACCESS_REMOTE_WRITE);
    assert_int_equal(pair.client.error_of(ucm::InitQpAttr{{.id = pair.active, .qp_state = IBV_QPS_RTR}}),
                     EINVAL);
    assert_true(attributes(pair.server, pair.passive, IBV_QPS_INIT).qp_access_flags & IBV_ACCESS_REMOTE_READ);
    pair.accept({{.psn = 222, .responder_resources = 3, .initiator_depth = 1, .rnr_retry_count = 2}});

    const auto rtr = attributes(pair.client, pair.active, IBV_QPS_RTR);
    assert_int_equal(rtr.qp_attr_mask, responder_rtr | IBV_QP_ALT_PATH);
    assert_true(rtr.ah_attr.dlid == 0x210 && rtr.ah_attr.src_path_bits == 2 && rtr.ah_attr.sl == 6);
    assert_true(rtr.ah_attr.is_global == 0 && rtr.ah_attr.static_rate == IBV_RATE_40_GBPS);
    assert_true(rtr.rq_psn == 111 && rtr.dest_qp_num == pair.server.last_qpn && rtr.path_mtu == IBV_MTU_2048);
    assert_true(rtr.max_dest_rd_atomic == 1 && rtr.alt_port_num == 2 && rtr.alt_ah_attr.dlid == 0x220);
    const auto rts = attributes(pair.client, pair.active, IBV_QPS_RTS);
    assert_int_equal(rts.qp_attr_mask, requester_rts | IBV_QP_PATH_MIG_STATE);
    assert_true(rts.sq_psn == 222 && rts.retry_cnt == 6 && rts.rnr_retry == 2 && rts.max_rd_atomic == 3);
    assert_true(rts.timeout == 15 && rts.path_mig_state == IBV_MIG_REARM);

    const auto passive_rtr = attributes(pair.server, pair.passive, IBV_QPS_RTR);
    assert_true(passive_rtr.ah_attr.dlid == 0x112 && passive_rtr.rq_psn == 222 &&
                passive_rtr.max_dest_rd_atomic == 3);
    const auto passive_rts = attributes(pair.server, pair.passive, IBV_QPS_RTS);
    assert_true(passive_rts.sq_psn == 111 && passive_rts.rnr_retry == 5 && passive_rts.timeout == 15);

    pair.confirm();
    pair.client.run(ucm::Notify{{pair.active, IBV_EVENT_PATH_MIG}});
    pair.client.run(ucm::SendDreq{{.id = pair.active}});
    const MadAddress after_migration = pair.client.sent().at(0).address;
    assert_true(after_migration.port == 2 && after_migration.remote_lid == 0x220);
}

TEST(uc_and_xrc_get_only_their_own_attributes) {
    const uint32_t cases[][6] = {{IBV_QPT_UC, IBV_QPT_UC, basic_rtr, basic_rts, basic_rtr, basic_rts},
                                 {IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV, basic_rtr, requester_rts, responder_rtr,
                                  basic_rts | IBV_QP_TIMEOUT}};
    for (const auto& expected : cases) {
        Pair pair;
        ucm::SendReq req = pair.client.request();
        req.qp_type = expected[0];
        assert_int_equal(pair.request(req).u.req_resp.qp_type, expected[1]);
        const uint32_t remote_qpn = pair.accept().u.rep_resp.remote_qpn;
        assert_int_equal(remote_qpn, pair.server.last_qpn);
        assert_int_equal(attributes(pair.client, pair.active, IBV_QPS_RTR).qp_attr_mask, expected[2]);
        assert_int_equal(attributes(pair.client, pair.active, IBV_QPS_RTS).qp_attr_mask, expected[3]);
        assert_int_equal(attributes(pair.server, pair.passive, IBV_QPS_RTR).qp_attr_mask, expected[4]);
        assert_int_equal(attributes(pair.server, pair.passive, IBV_QPS_RTS).qp_attr_mask, expected[5]);
        pair.confirm();
        pair.server.destroy(pair.passive);
        assert_int_equal(pair.server.sent().size(), expected[0] == IBV_QPT_UC ? 1 : 0);
    }
}

TEST(requests_that_cannot_be_served_are_rejected_with_the_reason) {
    const std::pair<void (*)(Req&), uint16_t> cases[] = {
        {[](Req& req) { ++req.service_id; }, 8},
        {[](Req& req) { req.transport = Transport::rd; }, 9},
        {[](Req& req) { req.primary.receiver_gid[5] = 1; }, 12},
        {[](Req& req) { req.pkey = 0x8006; }, 12},
        {[](Req& req) { req.alternate.sender_lid = 1; }, 18},
        {[](Req& req) { req.mtu = 6; }, 26},
    };
    for (const auto& [spoil, reason] : cases) {
        Pair pair;
        pair.client.run(pair.client.request());
        CmMessage message = only_message(pair.client);
        spoil(std::get<Req>(message.body));
        pair.server.receive(message);
        const CmMessage answer = only_message(pair.server);
        assert_int_equal(answer.transaction, message.transaction);
        assert_int_equal(std::get<Rej>(answer.body).info.length, reason == 12 || reason == 18 ? 16 : 0);
        pair.client.receive(answer);
        assert_int_equal(pair.client.event().u.rej_resp.reason, reason);
        assert_int_equal(pair.server.broker.machine().size(), 1);
    }
}

TEST(bad_commands_change_nothing) {
    static const uint8_t bytes[255]{};
    static const Path foreign = path_between(3, 2);
    void (*const spoilers[])(ucm::SendReq&) = {
        [](ucm::SendReq& req) { req.data = ucm::address_of(bytes), req.len = 93; },
        [](ucm::SendReq& req) { req.primary_path = 0; },
        [](ucm::SendReq& req) { req.primary_path = ucm::address_of(&foreign); },
        [](ucm::SendReq& req) { req.alternate_path = ucm::address_of(&foreign); },
        [](ucm::SendReq& req) { req.qp_type = IBV_QPT_UD; },
        [](ucm::SendReq& req) { req.peer_to_peer = 1; },
    };
    Pair pair;
    for (const auto spoil : spoilers) {
        ucm::SendReq req = pair.client.request();
        spoil(req);
        assert_int_equal(pair.client.error_of(req), EINVAL);
        assert_int_equal(pair.client.state(req.id), IB_CM_IDLE);
    }
    assert_true(pair.client.sent().empty());

    pair.request(pair.client.request());
    const uint64_t data = ucm::address_of(bytes);
    Host& server = pair.server;
    assert_int_equal(server.error_of(ucm::SendRep{{.data = data, .id = pair.passive, .len = 197}}), EINVAL);
    assert_int_equal(server.error_of(ucm::SendMra{{data, pair.passive, 223}}), EINVAL);
    assert_int_equal(server.error_of(ucm::SendRej{{pair.passive, 28, data, 0, 73, 0}}), EINVAL);
    assert_int_equal(server.error_of(ucm::SendRej{{pair.passive, 28, 0, data, 0, 149}}), EINVAL);
    assert_int_equal(server.error_of(ucm::SendRtu{{.id = pair.passive}}), EINVAL);
    assert_int_equal(server.error_of(ucm::SendDreq{{.id = pair.passive}}), EINVAL);
    assert_int_equal(server.error_of(ucm::SendApr{{.id = pair.passive}}), EINVAL);
    assert_int_equal(server.state(pair.passive), IB_CM_REQ_RCVD);
    assert_true(server.sent().empty());
}

TEST(a_request_is_repeated_exactly_and_on_time) {
    Pair pair;
    ucm::SendReq req = pair.client.request();
    req.max_cm_retries = 2;
    pair.client.run(req);
    const CmMessage first = only_message(pair.client);
    for (int retry = 0; retry <= 2; ++retry) {
        pair.pass(Duration{(2 * 4) + 64 - 1});
        assert_true(pair.client.sent().empty() && pair.client.broker.unread_events() == 0);
        pair.pass(Duration{1});
        if (retry < 2) {
            assert_same(only_message(pair.client), first);
        }
    }
    assert_int_equal(pair.client.event().event, IB_CM_REQ_ERROR);

    pair.client.run(req);
    assert_int_not_equal(std::get<Req>(only_message(pair.client).body).sender,
                         std::get<Req>(first.body).sender);
}

TEST(a_held_back_mra_answers_a_duplicate_and_lengthens_the_wait) {
    Pair pair;
    pair.request(pair.client.request());
    pair.server.run(ucm::SendMra{{.id = pair.passive, .timeout = 0x80 | 18}});
    assert_true(pair.server.sent().empty());
    pair.pass(Duration{72});
    pair.deliver();
    assert_int_equal(pair.client.event().u.mra_resp.timeout, 18);
    assert_int_equal(pair.server.broker.unread_events(), 0);
    pair.pass(Duration{1024 + 8 - 1});
    assert_true(pair.client.sent().empty());
    pair.pass(Duration{1});
    pair.deliver();
    assert_int_equal(pair.client.broker.unread_events(), 0);
}

TEST(a_lost_rtu_or_drep_is_sent_again_with_its_data) {
    Pair pair;
    pair.request(pair.client.request());
    pair.accept();
    const uint64_t data = ucm::address_of("data");
    pair.client.run(ucm::SendRtu{{data, pair.active, 4}});
    const CmMessage rtu = only_message(pair.client);
    pair.pass(Duration{64});
    pair.client.receive(only_message(pair.server));
    assert_same(only_message(pair.client), rtu);
    pair.server.receive(rtu);
    assert_int_equal(pair.server.event().event, IB_CM_RTU_RECEIVED);

    pair.client.run(ucm::SendDreq{{.id = pair.active}});
    const CmMessage dreq = only_message(pair.client);
    CmMessage wrong_qp = dreq;
    ++std::get<Dreq>(wrong_qp.body).receiver_qpn;
    pair.server.receive(wrong_qp);
    assert_int_equal(pair.server.state(pair.passive), IB_CM_ESTABLISHED);
    pair.server.receive(dreq);
    pair.server.receive(dreq);
    assert_int_equal(pair.server.broker.unread_events(), 1);
    pair.server.run(ucm::SendDrep{{data, pair.passive, 4}});
    const CmMessage drep = only_message(pair.server);
    pair.server.receive(dreq);
    assert_same(only_message(pair.server), drep);

    pair.server.destroy(pair.passive);
    pair.server.receive(dreq);
    pair.client.receive(only_message(pair.server));
    assert_int_equal(pair.client.event().event, IB_CM_DREP_RECEIVED);
    pair.pass(Duration{127});
    assert_int_equal(pair.client.state(pair.active), IB_CM_TIMEWAIT);
    pair.pass(Duration{1});
    assert_int_equal(pair.client.event().event, IB_CM_TIMEWAIT_EXIT);
}

TEST(a_reply_from_a_qp_in_use_is_stale) {
    Pair pair;
    pair.connect();
    const Handle old = pair.active;
    pair.request(pair.client.request());
    pair.server.run(ucm::SendRep{{.id = pair.passive, .qpn = pair.server.last_qpn}});
    pair.deliver();
    assert_int_equal(pair.server.event().event, IB_CM_DREQ_RECEIVED);
    assert_int_equal(pair.server.event().u.rej_resp.reason, IB_CM_REJ_STALE_CONN);
    assert_int_equal(pair.server.state(pair.passive), IB_CM_TIMEWAIT);
    assert_int_equal(pair.client.state(old), IB_CM_DREQ_SENT);
}

TEST(a_destroyed_id_repeats_its_dreq_until_it_is_answered) {
    Pair pair;
    pair.connect();
    pair.client.destroy(pair.active);
    only_message(pair.client);
    pair.pass(Duration{72});
    pair.deliver();
    assert_int_equal(pair.server.event().event, IB_CM_DREQ_RECEIVED);
    pair.server.destroy(pair.passive);
    pair.deliver();
    pair.pass({});
    assert_true(pair.client.broker.machine().holds_nothing());
    assert_int_equal(pair.client.broker.unread_events(), 0);
}

TEST(a_lap_for_a_foreign_gid_is_answered_without_the_program) {
    Pair pair;
    pair.connect();
    const Path elsewhere = path_between(1, 3, 2);
    pair.client.run(ucm::SendLap{{.path = ucm::address_of(&elsewhere), .id = pair.active}});
    pair.deliver();
    assert_int_equal(pair.client.event().u.apr_resp.status, IB_CM_APR_INVALID_GID);
    assert_int_equal(pair.server.broker.unread_events(), 0);
}

TEST(a_repeated_sidr_request_is_one_request) {
    Pair pair;
    pair.client.run(pair.client.lookup());
    pair.pass(Duration{64});
    pair.deliver();
    assert_int_equal(pair.server.broker.unread_events(), 1);
    pair.server.destroy(pair.server.event().id);
    pair.deliver();
    assert_int_equal(pair.client.event().u.sidr_rep_resp.status, IB_SIDR_REJECT);
}
