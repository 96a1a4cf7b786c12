// Peers that die or flood, and networks that lose packets or addresses. Needs root.
#include <unistd.h>

#include <vector>

#include "kernel/rdmacm/fixtures.hpp"

using namespace hawser::test;

namespace {

[[noreturn]] void wait_to_be_killed(const Baton& there) {
    there.post();
    for (;;) {
        pause();
    }
}

// From the second device to the first, so that packets cross the link between them.
IdOwner route_across(rdma_event_channel* channel, uint16_t port) {
    IdOwner id = make_id(channel);
    assert_ok(rdma_resolve_addr(id, SocketAddress{address_b(), 0}, SocketAddress{address_a(), port}, 5000));
    expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    assert_ok(rdma_resolve_route(id, 5000));
    expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    add_qp(id);
    return id;
}

// Reads events until one says that the connection is over.
void expect_the_end(rdma_event_channel* channel) {
    for (;;) {
        assert_true(event_waits(channel, 20000));
        rdma_cm_event* event = nullptr;
        assert_ok(rdma_get_cm_event(channel, &event));
        if (const EventOwner owned{event}; event->event != RDMA_CM_EVENT_ESTABLISHED) {
            assert_true(event->event == RDMA_CM_EVENT_REJECTED || event->event == RDMA_CM_EVENT_DISCONNECTED);
            return;
        }
    }
}

}  // namespace

TEST(a_server_that_is_killed_at_any_step_ends_the_connect) {
    for (int steps = 0; steps < 4; ++steps) {
        const uint16_t port = fresh_port();
        const Baton there;
        Child server{[&] {
            const ChannelOwner channel = make_channel();
            const IdOwner listener = listen_on(channel, port);
            there.post();
            assert_true(event_waits(channel, 20000));
            const IdOwner id{steps > 0 ? expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST)->id : nullptr};
            if (steps > 1) {
                add_qp(id);
                assert_ok(rdma_accept(id, nullptr));
            }
            if (steps > 2) {
                there.post();
                expect(channel, RDMA_CM_EVENT_ESTABLISHED);
            }
            wait_to_be_killed(there);
        }};
        there.wait();
        const ChannelOwner channel = make_channel();
        const IdOwner id = route_across(channel, port);
        assert_ok(rdma_connect(id, nullptr));
        if (steps > 2) {
            there.wait();
            expect(channel, RDMA_CM_EVENT_ESTABLISHED);
        }
        there.wait();
        server.kill();
        if (steps == 2) {  // the reply is ahead of the news, and may no longer be usable
            assert_true(event_waits(channel, 20000));
        } else {
            expect_the_end(channel);
        }
    }
    assert_int_equal(kernel_resources("cm_id"), 0);
    assert_int_equal(kernel_resources("qp"), 0);
}

TEST(a_client_that_is_killed_at_any_step_ends_the_accept) {
    for (int steps = 0; steps < 3; ++steps) {
        const uint16_t port = fresh_port();
        const ChannelOwner channel = make_channel();
        const IdOwner listener = listen_on(channel, port);
        const Baton there;
        Child client{[&] {
            const ChannelOwner own = make_channel();
            const IdOwner id = route_across(own, port);
            assert_ok(rdma_connect(id, nullptr));
            if (steps > 1) {
                expect(own, RDMA_CM_EVENT_ESTABLISHED);
            }
            wait_to_be_killed(there);
        }};
        const IdOwner id{expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST)->id};
        if (steps > 0) {
            add_qp(id);
            assert_ok(rdma_accept(id, nullptr));
        }
        there.wait();
        client.kill();
        // The kernel reports nothing about a request that has not been answered.
        if (steps == 0) {
            rdma_conn_param no_qp{.qp_num = 5000};
            if (rdma_accept(id, &no_qp) != 0) {
                assert_int_equal(errno, EINVAL);
                continue;
            }
        }
        expect_the_end(channel);
    }
    assert_int_equal(kernel_resources("cm_id"), 0);
}

TEST(a_flood_queues_no_more_than_the_backlog_and_service_resumes) {
    const uint16_t port = fresh_port();
    const ChannelOwner passive = make_channel();
    const ChannelOwner active = make_channel();
    const IdOwner listener = listen_on(passive, port);
    {
        std::vector<IdOwner> flood(200);
        for (IdOwner& id : flood) {
            id = route_to(active, port);
        }
        rdma_conn_param no_qp{.qp_num = 5000};
        for (const IdOwner& id : flood) {
            ++no_qp.qp_num;
            assert_ok(rdma_connect(id, &no_qp));
        }
        assert_true(eventually([] { return kernel_resources("cm_id") >= 201; }));
        assert_true(event_waits(passive, 20000));
    }
    std::vector<IdOwner> requests;
    for (rdma_cm_event* event = nullptr; event_waits(passive, 500); rdma_ack_cm_event(event)) {
        assert_ok(rdma_get_cm_event(passive, &event));
        if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
            requests.emplace_back(event->id);
        }
    }
    assert_in_range(requests.size(), 1, 64);
    requests.clear();
    const IdOwner late = route_across(active, port);
    assert_ok(rdma_connect(late, nullptr));
    const IdOwner served{expect(passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id};
    add_qp(served);
    assert_ok(rdma_accept(served, nullptr));
    expect(active, RDMA_CM_EVENT_ESTABLISHED);
}

TEST(a_connection_can_be_destroyed_at_once_after_its_address_is_removed) {
    const uint16_t port = fresh_port();
    const ChannelOwner passive = make_channel();
    const ChannelOwner active = make_channel();
    const IdOwner listener = listen_on(passive, port);
    IdOwner client = route_across(active, port);
    assert_ok(rdma_connect(client, nullptr));
    IdOwner server{expect(passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id};
    add_qp(server);
    assert_ok(rdma_accept(server, nullptr));
    expect(active, RDMA_CM_EVENT_ESTABLISHED);
    shell(std::string{"ip address del "} + address_b() + "/24 dev veth1");
    const Stopwatch watch;
    client.reset();
    server.reset();
    const long taken = watch.milliseconds();
    shell(std::string{"ip address add "} + address_b() + "/24 dev veth1");
    assert_in_range(taken, 0, 5000);
    assert_int_equal(kernel_resources("qp"), 0);
}
