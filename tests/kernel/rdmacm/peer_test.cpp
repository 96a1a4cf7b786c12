// Peers that die, stop, flood or say nothing. Needs root.
#include <unistd.h>

#include <csignal>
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

// Reads events until one says that the connection is over. A reply that was ahead of the news may
// no longer be usable.
void expect_the_end(rdma_event_channel* channel, bool reply_may_fail = false) {
    for (;;) {
        assert_true(event_waits(channel, 20000));
        rdma_cm_event* event = nullptr;
        assert_ok(rdma_get_cm_event(channel, &event));
        if (const EventOwner owned{event}; event->event != RDMA_CM_EVENT_ESTABLISHED) {
            assert_true(event->event == RDMA_CM_EVENT_REJECTED ||
                        event->event == RDMA_CM_EVENT_DISCONNECTED ||
                        (reply_may_fail && event->event == RDMA_CM_EVENT_CONNECT_ERROR));
            return;
        }
    }
}

// A process that listens, accepts one connection, and goes on with `then`.
struct OneServer {
    explicit OneServer(const std::function<void(rdma_cm_id*)>& then)
        : process([&] {
              const IdOwner listener = listen_on(nullptr, port);
              there.post();
              rdma_cm_id* id = nullptr;
              assert_ok(rdma_get_request(listener, &id));
              add_qp(id);
              assert_ok(rdma_accept(id, nullptr));
              then(id);
              wait_to_be_killed(there);
          }) {
        there.wait();
    }

    uint16_t port = fresh_port();
    Baton there;
    Child process;
};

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
        // The kernel drops a rejection that overtakes the reply.
        assert_true(steps != 2 || event_waits(channel, 20000));
        server.kill();
        expect_the_end(channel, steps == 2);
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

TEST(what_a_killed_sender_sent_arrives_in_order_or_is_flushed) {
    OneServer server{[](rdma_cm_id* id) {
        ibv_wc completion{};
        for (uint32_t number = 0;; ++number) {
            assert_ok(rdma_post_send(id, nullptr, &number, sizeof number, nullptr, IBV_SEND_INLINE));
            expect_success(rdma_get_send_comp(id, &completion), completion);
        }
    }};
    const ChannelOwner channel = make_channel();
    const IdOwner id = route_across(channel, server.port);
    uint32_t slots[4] = {};
    const Held<ibv_mr> region{rdma_reg_msgs(id, slots, sizeof slots)};
    for (uint32_t& slot : slots) {
        assert_ok(rdma_post_recv(id, nullptr, &slot, sizeof slot, region));
    }
    assert_ok(rdma_connect(id, nullptr));
    expect(channel, RDMA_CM_EVENT_ESTABLISHED);
    ibv_wc completion{};
    expect_success(rdma_get_recv_comp(id, &completion), completion);
    server.process.kill();
    expect(channel, RDMA_CM_EVENT_DISCONNECTED);
    assert_ok(rdma_disconnect(id));
    for (uint32_t number = 1; number < std::size(slots); ++number) {
        assert_int_equal(rdma_get_recv_comp(id, &completion), 1);
        if (completion.status != IBV_WC_WR_FLUSH_ERR) {
            expect_success(1, completion);
            assert_int_equal(slots[number], number);
        }
    }
}

TEST(a_stopped_peer_holds_up_no_call_and_its_death_ends_the_close) {
    OneServer server{[](rdma_cm_id*) {}};
    const ChannelOwner channel = make_channel();
    const IdOwner id = route_across(channel, server.port);
    IdOwner impatient = route_across(channel, server.port);
    assert_ok(rdma_connect(id, nullptr));
    expect(channel, RDMA_CM_EVENT_ESTABLISHED);
    server.there.wait();
    server.process.signal(SIGSTOP);
    const Stopwatch watch;
    assert_ok(rdma_connect(impatient, nullptr));
    assert_ok(rdma_disconnect(id));
    assert_false(event_waits(channel, 100));
    impatient.reset();
    server.process.kill();
    assert_ptr_equal(expect(channel, RDMA_CM_EVENT_DISCONNECTED)->id, id.get());
    assert_in_range(watch.milliseconds(), 0, 20000);
}

TEST(clients_that_never_confirm_hold_up_neither_others_nor_their_own_end) {
    Ends ends;
    const ChannelOwner unread = make_channel();
    std::vector<IdOwner> clients(80);  // more than the backlog
    std::vector<IdOwner> accepted;
    rdma_conn_param no_qp{.qp_num = 5000};
    for (IdOwner& client : clients) {
        client = route_to(nullptr, ends.port);
        assert_ok(rdma_migrate_id(client, unread));
        ++no_qp.qp_num;
        assert_ok(rdma_connect(client, &no_qp));
        accepted.emplace_back(expect(ends.passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id);
        ++no_qp.qp_num;
        assert_ok(rdma_accept(accepted.back(), &no_qp));
    }
    ends.establish();
    send_greeting(ends.client, ends.server);
    const Stopwatch watch;
    accepted.clear();
    assert_in_range(watch.milliseconds(), 0, 20000);
    assert_int_equal(kernel_resources("cm_id"), clients.size() + 3);
}
