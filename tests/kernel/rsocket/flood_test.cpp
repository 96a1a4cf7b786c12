// More requests than a listener takes, from clients that never finish their handshakes.
#include <array>
#include <vector>

#include "sockets.hpp"

using namespace hawser::test;

namespace {

// Having no QP, these clients are left to send the last step themselves, and don't.
class SilentClients {
public:
    SilentClients() { assert_ok(fcntl(channel_->fd, F_SETFL, O_NONBLOCK)); }
    ~SilentClients() {
        leave();
        rdma_destroy_event_channel(channel_);
    }

    void add(SocketAddress server) {
        rdma_cm_id* id = nullptr;
        assert_ok(rdma_create_id(channel_, &id, nullptr, RDMA_PS_TCP));
        ids_.push_back(id);
        assert_ok(rdma_resolve_addr(id, nullptr, server, 20000));
        await(RDMA_CM_EVENT_ADDR_RESOLVED, ids_.size());
        assert_ok(rdma_resolve_route(id, 20000));
        await(RDMA_CM_EVENT_ROUTE_RESOLVED, ids_.size());
        std::array<uint8_t, 40> greeting{1, 2, 0, 16};
        greeting[23] = 2;
        greeting[38] = 1;
        rdma_conn_param request{.private_data = greeting.data(),
                                .private_data_len = greeting.size(),
                                .qp_num = static_cast<uint32_t>(100000 + ids_.size())};
        assert_ok(rdma_connect(id, &request));
    }

    void await(rdma_cm_event_type type, size_t count) {
        while (seen.at(type) < count) {
            assert_int_equal(kernel.await(channel_->fd, POLLIN, 60000), POLLIN);
            rdma_cm_event* event = nullptr;
            if (rdma_get_cm_event(channel_, &event) == 0) {
                ++seen.at(event->event);
                rdma_ack_cm_event(event);
            }
        }
    }

    void leave() {
        for (rdma_cm_id* id : ids_) {
            assert_ok(rdma_destroy_id(id));
        }
        ids_.clear();
    }

    std::array<size_t, 32> seen{};

private:
    rdma_event_channel* channel_ = rdma_create_event_channel();
    std::vector<rdma_cm_id*> ids_;
};

void assert_serves(const Listener& door) {
    rs.put(rs.connected(door.address), "x");
    assert_bytes(rs.take(rs.accepted(door), 1), "x");
}

}  // namespace

TEST_WITHIN(silent_clients_give_way_after_twenty_seconds, 90) {
    const Listener door = rs.listener(address_a(), 32);
    SilentClients clients;
    const Stopwatch watch;
    for (int i = 0; i < 32; ++i) {
        clients.add(door.address);
    }
    clients.await(RDMA_CM_EVENT_CONNECT_RESPONSE, 32);
    assert_serves(door);
    assert_in_range(watch.milliseconds(), 19000, 45000);
    assert_true(eventually([] { return kernel_resources("qp") == 2; }, std::chrono::seconds{30}));
}

// In order of arrival, the client would wait through five rounds of time-outs.
TEST_WITHIN(a_new_client_goes_before_stale_requests, 90) {
    const Listener door = rs.listener(address_a(), 32);
    SilentClients clients;
    for (int i = 0; i < 160; ++i) {
        clients.add(door.address);
    }
    const Stopwatch watch;
    assert_serves(door);
    assert_in_range(watch.milliseconds(), 0, 45000);
}

TEST_WITHIN(a_flood_is_bounded_and_service_resumes, 300) {
    setenv("HAWSER_LOG", "error", 1);
    const Listener door = rs.listener(address_a(), 32);
    SilentClients clients;
    const std::string log = stderr_of([&] {
        // Those that were answered time out meanwhile, and make room for as many more.
        for (int i = 0; i < 1500; ++i) {
            clients.add(door.address);
        }
        clients.await(RDMA_CM_EVENT_REJECTED, 1500 - 1024 - 32);
    });
    assert_contains(log, "too many are waiting");
    assert_in_range(kernel_resources("mr"), 1, 32);
    const std::string log_of_leaving = stderr_of([&] {
        clients.leave();
        assert_true(eventually([] { return kernel_resources("cm_id") == 1; }, std::chrono::seconds{60}));
    });
    assert_true(log_of_leaving.find("invalid") == std::string::npos);
    assert_serves(door);
}
