// Many connections, at once and one after another.
#include <vector>

#include "kernel/rdmacm/fixtures.hpp"
#include "support/load.hpp"

using namespace hawser::test;

namespace {

// All its QPs share one completion queue, as those of a busy server do.
class Exchange {
public:
    struct Pair {
        IdOwner client;
        IdOwner server;
    };

    ~Exchange() { ibv_destroy_cq(completions_); }

    Pair connect() {
        Pair pair{route_to(active_, port_), {}};
        add_shared_qp(pair.client);
        assert_ok(rdma_connect(pair.client, nullptr));
        pair.server.reset(expect(passive_, RDMA_CM_EVENT_CONNECT_REQUEST)->id);
        add_shared_qp(pair.server);
        assert_ok(rdma_accept(pair.server, nullptr));
        expect(active_, RDMA_CM_EVENT_ESTABLISHED);
        expect(passive_, RDMA_CM_EVENT_ESTABLISHED);
        return pair;
    }

    void close(Pair pair) {
        assert_ok(rdma_disconnect(pair.client));
        expect(passive_, RDMA_CM_EVENT_DISCONNECTED);
        assert_ok(rdma_disconnect(pair.server));
        expect(active_, RDMA_CM_EVENT_DISCONNECTED);
    }

private:
    void add_shared_qp(rdma_cm_id* id) {
        ibv_qp_init_attr attributes = small_qp();
        attributes.send_cq = attributes.recv_cq = completions_;
        assert_ok(rdma_create_qp(id, nullptr, &attributes));
    }

    uint16_t port_ = fresh_port();
    ChannelOwner passive_ = make_channel();
    ChannelOwner active_ = make_channel();
    IdOwner listener_ = listen_on(passive_, port_);
    ibv_cq* completions_ = ibv_create_cq(listener_->verbs, 64, nullptr, nullptr, 0);
};

}  // namespace

TEST_WITHIN(five_thousand_connections_are_held_at_once, 1200) {
    Exchange exchange;
    const int descriptors = open_descriptors();
    std::vector<Exchange::Pair> held(scaled(5000));
    for (Exchange::Pair& pair : held) {
        pair = exchange.connect();
    }
    assert_int_equal(kernel_resources("qp"), 2 * held.size());
    assert_int_equal(open_descriptors(), descriptors);
    for (Exchange::Pair& pair : held) {
        assert_int_equal(query_qp(pair.client->qp).qp_state, IBV_QPS_RTS);
        exchange.close(std::move(pair));
    }
    assert_int_equal(kernel_resources("qp"), 0);
}

TEST_WITHIN(a_hundred_thousand_cycles_leave_memory_and_descriptors_flat, 3000) {
    Exchange exchange;
    expect_flat_footprint(100000, 4096, [&] { exchange.close(exchange.connect()); });
    assert_int_equal(kernel_resources("cm_id"), 1);
    assert_int_equal(kernel_resources("qp"), 0);
}
