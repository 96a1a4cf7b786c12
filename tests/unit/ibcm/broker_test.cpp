// Ownership, event counts and quotas.
#include "support/test.hpp"
#include "unit/ibcm/hosts.hpp"

using namespace hawser;
using namespace hawser::ibcmd;
using namespace hawser::ibcmd::test;

TEST(ids_are_limited_by_client_by_user_and_in_all) {
    Host host{1, {.ids = {2, 3, 4}}};
    const auto ids_granted_to = [&](uint32_t user) {
        host.client = *host.broker.attach(user, false);
        int granted = 0;
        while (host.error_of(ucm::CreateId{}) == 0) {
            ++granted;
        }
        assert_int_equal(host.response.error, ENOSPC);
        return granted;
    };
    assert_int_equal(ids_granted_to(1), 2);
    const ClientId first = host.client;
    assert_int_equal(ids_granted_to(1), 1);
    assert_int_equal(ids_granted_to(2), 1);
    host.broker.detach(first);
    assert_int_equal(ids_granted_to(2), 2);
}

TEST(a_client_that_reads_no_events_is_stopped_from_causing_more) {
    Host host{1, {.unread_events = {2, 9, 9}}};
    ucm::SendSidrReq lookup = host.lookup();
    lookup.max_cm_retries = 0;
    for (int second = 1; second <= 2; ++second) {
        host.run(lookup);
        host.broker.advance(Time{std::chrono::seconds{second}});
    }
    assert_int_equal(host.error_of(lookup), ENOBUFS);
    host.event();
    host.run(lookup);
}

TEST(a_full_listener_refuses_both_kinds_of_request) {
    Pair pair{{.unread_requests_per_listener = 1}};
    pair.client.run(pair.client.request());
    pair.client.run(pair.client.request());
    pair.client.run(pair.client.lookup());
    pair.deliver();
    assert_int_equal(pair.client.event().u.rej_resp.reason, IB_CM_REJ_NO_RESOURCES);
    assert_int_equal(pair.client.event().u.sidr_rep_resp.status, IB_SIDR_NO_QP);
    assert_int_equal(pair.server.broker.machine().size(), 2);
}

TEST(a_request_is_counted_against_its_listener_and_hidden_until_read) {
    Pair pair;
    const Handle withdrawn = pair.client.request().id;
    ucm::SendReq req = pair.client.request();
    req.id = withdrawn;
    pair.client.run(req);
    pair.client.destroy(withdrawn);
    pair.deliver();
    assert_int_equal(pair.server.broker.take_doorbells().size(), 1);
    assert_int_equal(pair.server.error_of(ucm::DestroyId{{.id = pair.listener + 1}}), ENOENT);

    const Handle passive = pair.server.event().id;
    assert_int_equal(passive, pair.listener + 1);
    assert_int_equal(pair.server.response.silence_doorbell, 0);
    assert_int_equal(pair.server.run(ucm::DestroyId{{.id = pair.listener}}).events_reported, 1);
    assert_int_equal(pair.server.run(ucm::DestroyId{{.id = passive}}).events_reported, 0);
    assert_int_equal(pair.server.response.silence_doorbell, 1);
    assert_int_equal(pair.server.error_of(ucm::GetEvent{}), EAGAIN);
}

TEST(listeners_never_overlap) {
    Host host{1, {.masked_listeners_per_user = 2}};
    const auto listen = [&](uint64_t low, uint64_t wild) {
        return host.error_of(
            ucm::Listen{{base::big_endian(service_id << 1 | low), base::big_endian(~wild), host.create()}});
    };
    assert_int_equal(listen(0x100, 0), 0);
    assert_int_equal(listen(0x100, 0), EBUSY);
    assert_int_equal(listen(0x000, 0xf00), EBUSY);
    assert_int_equal(listen(0x201, 0x0f0), 0);
    assert_int_equal(listen(0x210, 0x00f), EBUSY);
    assert_int_equal(listen(0x310, 0x00f), 0);
    assert_int_equal(listen(0x410, 0x00f), ENOSPC);
    assert_int_equal(listen(0x410, 0), 0);
}

TEST(requests_of_another_version_or_shape_are_refused) {
    Host host{1};
    const auto error_with = [&](void (*spoil)(ucm::ServiceRequest&)) {
        ucm::ServiceRequest request = ucm::flatten(ucm::CreateId{});
        spoil(request);
        return host.broker.execute(host.client, request).error;
    };
    assert_int_equal(error_with([](ucm::ServiceRequest& request) { ++request.version; }), EPROTONOSUPPORT);
    assert_int_equal(error_with([](ucm::ServiceRequest& request) { request.header.number = 18; }), EINVAL);
    assert_int_equal(error_with([](ucm::ServiceRequest& request) { request.header.body_size = 8; }), EINVAL);
    assert_true(host.broker.machine().holds_nothing());
}

TEST(five_thousand_connections_are_held_and_let_go) {
    Pair pair;
    for (int count = 0; count < 5000; ++count) {
        pair.connect();
    }
    assert_int_equal(pair.client.broker.machine().size(), 5000);
    pair.client.broker.detach(pair.client.client);
    pair.deliver();
    assert_int_equal(pair.server.broker.unread_events(), 5000);
    pair.server.broker.detach(pair.server.client);
    pair.deliver();
    pair.pass({});
    assert_true(pair.client.broker.machine().holds_nothing() && pair.server.broker.machine().holds_nothing());
}
