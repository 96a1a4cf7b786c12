// The model notices each of the mistakes that it is there to notice.
#include <thread>

#include "cards/profiles.hpp"
#include "kernel/rdmacm/fixtures.hpp"

using namespace hawser::test;

namespace {

struct Connected : Ends {
    Connected() {
        establish();
        region.reset(ibv_reg_mr(client->pd, bytes, sizeof bytes,
                                int{IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE}));
        assert_non_null(region.get());
    }

    int write(uint32_t key) {
        return rdma_post_write(client, nullptr, bytes, 8, region, 0, reinterpret_cast<uintptr_t>(bytes + 8),
                               key);
    }

    char bytes[16] = {};
    Held<ibv_mr> region;
};

void expect_violation(const char* words, const std::function<void(Connected&)>& mistake) {
    const std::string said = stderr_of([&] {
        const Child child{[&] {
            unsetenv("TEST_CARD_STATE");  // or the suite would fail
            Connected ends;
            mistake(ends);
            _exit(0);
        }};
        assert_true(eventually([&] { return child.has_ended(); }, std::chrono::seconds{30}));
    });
    assert_contains(said, std::string{"card model: "} + words);
}

}  // namespace

TEST(key_0_is_a_violation) {
    expect_violation("a read or write has remote key 0", [](Connected& ends) { ends.write(0); });
    expect_violation("a work request has local key 0", [](Connected& ends) {
        rdma_post_send(ends.client, nullptr, ends.bytes, 1, nullptr, 0);
    });
}

TEST(changing_a_buffer_before_its_completion_is_a_violation) {
    expect_violation("a send buffer of 8 bytes was changed", [](Connected& ends) {
        ibv_wc completion{};
        assert_ok(ends.write(ends.region->rkey));
        ends.bytes[0] = 1;
        rdma_get_send_comp(ends.client, &completion);
    });
}

TEST(deregistering_memory_in_use_is_a_violation) {
    expect_violation("16 bytes were deregistered while a receive", [](Connected& ends) {
        assert_ok(rdma_post_recv(ends.client, nullptr, ends.bytes, 1, ends.region));
        ends.region.reset();
    });
}

TEST(more_work_than_a_completion_queue_holds_is_a_violation) {
    expect_violation("a completion queue of 2 entries can overrun", [](Connected& ends) {
        const IdOwner id = route_to(ends.active, ends.port);
        ibv_qp_init_attr attributes = small_qp();
        attributes.recv_cq = ibv_create_cq(id->verbs, 2, nullptr, nullptr, 0);
        assert_ok(rdma_create_qp(id, nullptr, &attributes));
        for (int count = 0; count < 3; ++count) {
            assert_ok(rdma_post_recv(id, nullptr, ends.bytes, 1, ends.region));
        }
    });
}

TEST(a_send_queue_is_full_until_its_completions_are_polled) {
    Connected ends;
    const uint32_t depth = std::max(small_qp().cap.max_send_wr, card().least_requests);
    ibv_wc completion{};
    for (uint32_t count = 0; count < std::min(depth, 4U); ++count) {
        assert_ok(ends.write(ends.region->rkey));
    }
    if (depth == 4) {
        assert_errno(ends.write(ends.region->rkey), ENOMEM);
    }
    expect_success(rdma_get_send_comp(ends.client, &completion), completion);
    assert_ok(ends.write(ends.region->rkey));
    assert_ok(rdma_disconnect(ends.client));
}

TEST(arming_takes_effect_when_the_card_says) {
    Connected ends;
    assert_ok(rdma_post_recv(ends.server, nullptr, ends.bytes, 1, ends.region));
    assert_int_equal(ibv_req_notify_cq(ends.server->recv_cq, 0), 0);
    assert_ok(rdma_post_send(ends.client, nullptr, ends.bytes, 1, ends.region, 0));
    ibv_wc completion{};
    expect_success(rdma_get_send_comp(ends.client, &completion), completion);
    pollfd woken{ends.server->recv_cq_channel->fd, POLLIN, 0};
    assert_int_equal(poll(&woken, 1, card().arms_at_next_poll ? 300 : 20'000),
                     card().arms_at_next_poll ? 0 : 1);
    expect_success(rdma_get_recv_comp(ends.server, &completion), completion);
}
