// Which way messages and data go, on fabrics that the guest can't offer.
#include "support/test.hpp"
#include "unit/ibcm/hosts.hpp"

using namespace hawser;
using namespace hawser::ibcmd;
using namespace hawser::ibcmd::test;

namespace {

constexpr uint16_t router_lid = 0x77;
constexpr MadAddress by_second_port{.port = 2, .remote_lid = 0x120};

MadAddress through_a_router() {
    return {.port = 1,
            .remote_lid = router_lid,
            .sl = 3,
            .global = true,
            .remote_gid = port_gid(1, 1),
            .hop_limit = 255};
}

struct Ways {
    ib_ucm_req_event_resp event;
    ib_uverbs_ah_attr data;
    MadAddress rep;
};

// What the server makes of a REQ that is changed on its way.
Ways ways_back(uint8_t hop_limit, const MadAddress& from, void (*change)(Req&) = nullptr) {
    Pair pair;
    pair.client.path.hop_limit = hop_limit;
    pair.client.path.flow_label = base::big_endian(0x12345U);
    pair.client.run(pair.client.request());
    CmMessage message = pair.client.sent().at(0).message;
    if (change != nullptr) {
        change(std::get<Req>(message.body));
    }
    pair.server.receive(message, from);
    const ib_ucm_event_resp event = pair.server.event();
    pair.server.run(ucm::SendRep{{.id = event.id}});
    return {event.u.req_resp,
            pair.server.run(ucm::InitQpAttr{{.id = event.id, .qp_state = IBV_QPS_RTR}}).ah_attr,
            pair.server.sent().at(0).address};
}

ib_uverbs_qp_attr for_rts(Host& host, Handle id) {
    return host.run(ucm::InitQpAttr{{.id = id, .qp_state = IBV_QPS_RTS}});
}

void assert_goes_by_second_port(Host& server) {
    const MadAddress to = server.sent().at(0).address;
    assert_int_equal(to.port, by_second_port.port);
    assert_int_equal(to.remote_lid, by_second_port.remote_lid);
}

}  // namespace

TEST(a_routed_request_takes_its_lids_from_the_packet) {
    const Ways ways = ways_back(9, through_a_router());
    assert_true(ways.data.dlid == router_lid && ways.data.sl == 3 && ways.data.is_global == 1);
    assert_true(ways.data.grh.hop_limit == 255 && ways.data.grh.flow_label == 0x12345);
    assert_memory_equal(ways.data.grh.dgid, port_gid(1, 1).data(), sizeof(Gid));
    assert_true(ways.rep.remote_lid == router_lid && ways.rep.global);
}

TEST(a_routed_request_may_name_another_lid_for_its_data) {
    const Ways ways = ways_back(9, through_a_router(), [](Req& req) { req.primary.sender_lid = 0x999; });
    assert_int_equal(ways.data.dlid, 0x999);
    assert_int_equal(ways.rep.remote_lid, router_lid);
}

TEST(a_request_without_its_own_lid_is_still_answered) {
    for (const auto change : {+[](Req& req) { req.primary.sender_lid = 0; },
                              +[](Req& req) { req.primary.sender_lid = permissive_lid; }}) {
        const Ways ways = ways_back(0, {.port = 1, .remote_lid = 0x110}, change);
        assert_true(ways.data.dlid == 0x110 && ways.rep.remote_lid == 0x110);
        assert_int_equal(base::big_endian(ways.event.primary_path.dlid), 0x110);
    }
}

TEST(the_way_back_has_a_grh_exactly_if_the_request_had) {
    assert_int_equal(ways_back(1, {.port = 1, .remote_lid = 0x110}).data.is_global, 0);
    assert_int_equal(ways_back(0, through_a_router()).data.is_global, 1);
}

TEST(on_infiniband_an_alternate_path_needs_a_lid) {
    const Ways ways = ways_back(0, {.port = 1, .remote_lid = 0x110}, [](Req& req) {
        req.alternate = req.primary;
        req.alternate.sender_lid = 0;
    });
    assert_int_equal(ways.event.alternate_path.reversible, 0);
}

// The client has left a dead primary path, and the server has not noticed.
TEST(answers_go_back_the_way_the_question_came) {
    Pair pair;
    pair.connect();
    pair.client.run(ucm::SendLap{{.path = ucm::address_of(&pair.client.path), .id = pair.active}});
    pair.server.receive(pair.client.sent().at(0).message, by_second_port);
    pair.server.run(ucm::SendApr{{.id = pair.passive}});
    assert_goes_by_second_port(pair.server);

    for (const bool repeated : {false, true}) {
        Pair other;
        other.connect();
        other.client.run(ucm::SendDreq{{.id = other.active}});
        const CmMessage dreq = other.client.sent().at(0).message;
        other.server.receive(dreq, repeated ? other.server.arrival() : by_second_port);
        other.server.run(ucm::SendDrep{{.id = other.passive}});
        if (repeated) {
            other.server.sent();
            other.server.receive(dreq, by_second_port);
        }
        assert_goes_by_second_port(other.server);
    }
}

TEST(only_an_accepted_lap_replaces_the_alternate_path) {
    Pair pair;
    pair.connect();
    Path path = path_between(1, 2, 2);
    const auto propose = [&](uint8_t sl) {
        path.sl = sl;
        pair.client.run(ucm::SendLap{{.path = ucm::address_of(&path), .id = pair.active}});
    };
    const auto answer = [&](ib_cm_apr_status status) {
        pair.deliver();
        assert_int_equal(for_rts(pair.server, pair.passive).alt_ah_attr.sl, path.sl);
        pair.server.run(ucm::SendApr{{.id = pair.passive, .status = status}});
        pair.deliver();
    };
    propose(1);
    answer(IB_CM_APR_REJECT);
    assert_int_equal(pair.client.error_of(ucm::Notify{{pair.active, IBV_EVENT_PATH_MIG}}), EINVAL);
    propose(2);
    answer(IB_CM_APR_SUCCESS);
    propose(3);
    answer(IB_CM_APR_INVALID_SL);
    propose(4);
    for (int resend = 0; resend <= 15; ++resend) {
        pair.pass(Duration{72});
    }
    pair.client.sent();
    for (const auto& attr : {for_rts(pair.client, pair.active), for_rts(pair.server, pair.passive)}) {
        assert_int_equal(attr.qp_attr_mask, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
        assert_true(attr.alt_ah_attr.sl == 2 && attr.alt_port_num == 2);
    }
    pair.client.run(ucm::Notify{{pair.active, IBV_EVENT_PATH_MIG}});
    pair.client.run(ucm::SendDreq{{.id = pair.active}});
    assert_int_equal(pair.client.sent().at(0).address.sl, 2);
}

TEST(the_roce_version_follows_the_hop_limit_or_the_request) {
    const Gid gid = port_gid(1, 1);
    const Adapter adapter{1, 15, {{1, true, 0, 0, {{gid, 2, false}, {gid, 3, true}}, {0xffff}}}};
    Path path = path_between(1, 2);
    assert_int_equal(adapter.route(path)->address.gid_index, 2);
    path.hop_limit = 64;
    assert_int_equal(adapter.route(path)->address.gid_index, 3);
    const MadAddress by_v1{.port = 1, .global = true, .gid_index = 2};
    assert_int_equal(adapter.route(path, &by_v1)->address.gid_index, 2);
}

TEST(a_gid_on_two_ports_is_used_where_the_request_came) {
    const PortGid shared{port_gid(1, 1), 0, true};
    const Adapter adapter{1, 15, {{1, true, 0, 0, {shared}, {0xffff}}, {2, true, 0, 0, {shared}, {0xffff}}}};
    assert_int_equal(adapter.route(path_between(1, 2))->address.port, 1);
    assert_int_equal(adapter.route(path_between(1, 2), &by_second_port)->address.port, 2);
}

TEST(a_request_reports_the_port_of_its_path) {
    Pair pair;
    pair.client.path = path_between(1, 2, 2);
    assert_int_equal(pair.request(pair.client.request()).u.req_resp.port, 2);  // it arrives on the first
    assert_int_equal(
        pair.server.run(ucm::InitQpAttr{{.id = pair.passive, .qp_state = IBV_QPS_INIT}}).port_num, 2);
}

TEST(a_port_that_needs_a_grh_always_gets_one) {
    Adapter adapter = adapter_of(1);
    assert_false(adapter.route(path_between(1, 2))->address.global);
    adapter.ports[0].needs_grh = true;
    const MadAddress to = adapter.route(path_between(1, 2))->address;
    assert_true(to.global && to.remote_gid == port_gid(2, 1) && to.remote_lid == lid_of(2, 1));
}

TEST(every_path_follows_its_gid_to_another_index) {
    Pair pair;
    Path other = path_between(1, 2, 2);
    other.hop_limit = pair.client.path.hop_limit = 1;
    ucm::SendReq request = pair.client.request();
    request.alternate_path = ucm::address_of(&other);
    pair.request(request);
    pair.accept();
    pair.confirm();
    const auto expect_index_after = [&](const std::vector<uint8_t>& own_indexes, uint8_t expected) {
        Adapter adapter = adapter_of(1);
        for (AdapterPort& port : adapter.ports) {
            port.gids = {{port_gid(9, 9), 7}};
            for (const uint8_t index : own_indexes) {
                port.gids.push_back({port_gid(1, port.number), index});
            }
        }
        pair.client.broker.machine().update(adapter);
        const auto attr = pair.client.run(ucm::InitQpAttr{{.id = pair.active, .qp_state = IBV_QPS_RTR}});
        assert_int_equal(attr.ah_attr.grh.sgid_index, expected);
        assert_int_equal(attr.alt_ah_attr.grh.sgid_index, expected);
    };
    expect_index_after({3, 0, 4}, 0);
    expect_index_after({}, missing_gid_index);
    expect_index_after({5}, 5);
    pair.client.destroy(pair.active);
    assert_int_equal(pair.client.sent().at(0).address.gid_index, 5);
}
