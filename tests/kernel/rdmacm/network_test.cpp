// Networks that spoil packets, are cut, or lose an address. Needs root.
#include <numeric>
#include <thread>
#include <vector>

#include "kernel/rdmacm/fixtures.hpp"
#include "support/neighbour_change.hpp"
#include "support/netem.hpp"

using namespace hawser::test;

namespace {

// One message of many packets, from the client to the server.
class Parcel {
public:
    explicit Parcel(const Ends& ends) : ends_(ends) {
        std::iota(sent_.begin(), sent_.end(), 1);
        assert_ok(rdma_post_recv(ends.server, nullptr, received_.data(), size, to_));
        assert_ok(rdma_post_send(ends.client, nullptr, sent_.data(), size, from_, 0));
    }

    void expect_intact() const {
        ibv_wc completion{};
        expect_success(rdma_get_send_comp(ends_.client, &completion), completion);
        expect_success(rdma_get_recv_comp(ends_.server, &completion), completion);
        assert_true(received_ == sent_);
    }

private:
    static constexpr size_t size = 65536;

    const Ends& ends_;
    std::vector<uint32_t> sent_ = std::vector<uint32_t>(size / sizeof(uint32_t));
    std::vector<uint32_t> received_ = sent_;
    Held<ibv_mr> from_{rdma_reg_msgs(ends_.client, sent_.data(), size)};
    Held<ibv_mr> to_{rdma_reg_msgs(ends_.server, received_.data(), size)};
};

void establish_with_quick_retries(Ends& ends) {
    ends.client = route_across(ends.active, ends.port);
    uint8_t about_67_ms = 14;
    assert_ok(rdma_set_option(ends.client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &about_67_ms, 1));
    ends.request();
    ends.answer();
}

}  // namespace

TEST(late_reordered_and_lost_packets_spoil_no_data) {
    Ends ends;
    {
        const Netem late{"delay 5ms 3ms reorder 25% duplicate 5%"};
        establish_with_quick_retries(ends);
        Parcel{ends}.expect_intact();
    }
    const Netem lossy{"loss 5%"};
    Parcel{ends}.expect_intact();
}

TEST(a_request_that_is_lost_is_sent_again) {
    Ends ends;
    ends.client = route_across(ends.active, ends.port);
    {
        const Netem cut{"loss 100%"};
        assert_ok(rdma_connect(ends.client, nullptr));
        assert_false(event_waits(ends.passive, 200));
    }
    ends.server.reset(expect(ends.passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id);
    ends.answer();
    send_greeting(ends.client, ends.server);
}

TEST(synchronous_calls_wait_through_a_momentary_neighbour_change) {
    for (const rdma_port_space space : {RDMA_PS_TCP, RDMA_PS_UDP}) {
        Ends ends{space};
        ends.client = route_to(nullptr, ends.port, space, SocketAddress{address_b(), 0});
        add_qp(ends.client);
        change_neighbour_and_back();
        assert_true(event_waits(ends.client->channel, 10'000));
        std::thread server{[&] {
            ends.server.reset(expect(ends.passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id);
            change_neighbour_and_back();
            add_qp(ends.server);
            assert_ok(rdma_accept(ends.server, nullptr));
            if (space == RDMA_PS_TCP) {
                expect(ends.passive, RDMA_CM_EVENT_ESTABLISHED);
                expect(ends.passive, RDMA_CM_EVENT_DISCONNECTED);
                change_neighbour_and_back();
                assert_ok(rdma_disconnect(ends.server));
            }
        }};
        assert_ok(rdma_connect(ends.client, nullptr));
        assert_int_equal(ends.client->event->event, RDMA_CM_EVENT_ESTABLISHED);
        if (space == RDMA_PS_TCP) {
            assert_ok(rdma_disconnect(ends.client));
            assert_int_equal(ends.client->event->event, RDMA_CM_EVENT_DISCONNECTED);
        }
        server.join();
    }
}

TEST(an_asynchronous_id_hears_of_a_neighbour_change_and_goes_on_working) {
    Ends ends;
    ends.establish_across();
    change_neighbour_and_back();
    assert_int_equal(expect(ends.active, RDMA_CM_EVENT_UNREACHABLE)->status, -ETIMEDOUT);
    send_greeting(ends.client, ends.server);
}

TEST(a_disconnect_over_a_cut_link_reports_what_was_not_delivered) {
    Ends ends;
    ends.establish_across();
    const Netem cut{"loss 100%"};
    const Stopwatch watch;
    {
        const Parcel lost{ends};
        ibv_wc completion{};
        assert_ok(rdma_disconnect(ends.client));
        assert_int_equal(rdma_get_send_comp(ends.client, &completion), 1);
        assert_int_equal(completion.status, IBV_WC_WR_FLUSH_ERR);
        assert_ok(rdma_disconnect(ends.server));
        assert_int_equal(rdma_get_recv_comp(ends.server, &completion), 1);
        assert_int_equal(completion.status, IBV_WC_WR_FLUSH_ERR);
    }
    ends.client.reset();
    ends.server.reset();
    assert_in_range(watch.milliseconds(), 0, 20000);
    assert_int_equal(kernel_resources("qp"), 0);
}

TEST(a_connection_can_be_destroyed_at_once_after_its_address_is_removed) {
    Ends ends;
    ends.establish_across();
    shell(std::string{"ip address del "} + address_b() + "/24 dev veth1");
    const Stopwatch watch;
    ends.client.reset();
    ends.server.reset();
    const long taken = watch.milliseconds();
    shell(std::string{"ip address add "} + address_b() + "/24 dev veth1");
    assert_in_range(taken, 0, 5000);
    assert_int_equal(kernel_resources("qp"), 0);
}
