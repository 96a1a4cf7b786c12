// The kernel's own faults, which docs/faults.md lists. The suite shows each with Hawser's librdmacm and with
// rdma-core's. A failure here means that a kernel has been mended. Needs root.
#include <future>
#include <optional>

#include "kernel/rdmacm/fixtures.hpp"
#include "support/netem.hpp"

using namespace hawser::test;

namespace {

constexpr std::chrono::seconds far_too_long{3};

// Runs a call on another thread, sees it block, removes the obstacle, and sees it end.
void expect_to_block(const std::function<void()>& call, const std::function<void()>& release) {
    const std::future<void> ended = std::async(std::launch::async, call);
    assert_true(ended.wait_for(far_too_long) == std::future_status::timeout);
    release();
    assert_true(ended.wait_for(std::chrono::seconds{20}) == std::future_status::ready);
}

bool send_fails_on_a_cut_link(uint8_t retries) {
    Ends ends;
    ends.client = route_across(ends.active, ends.port);
    uint8_t about_17_ms = 12;
    assert_ok(rdma_set_option(ends.client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &about_17_ms, 1));
    rdma_conn_param parameters{.retry_count = retries};
    ends.request(&parameters);
    ends.answer();
    const Netem cut{"loss 100%"};
    char byte = 0;
    assert_ok(rdma_post_send(ends.client, nullptr, &byte, 1, nullptr, IBV_SEND_INLINE));
    ibv_wc completion{};
    return eventually([&] { return ibv_poll_cq(ends.client->send_cq, 1, &completion) == 1; }, far_too_long) &&
           completion.status == IBV_WC_RETRY_EXC_ERR;
}

}  // namespace

TEST(roce_retries_for_ever_when_told_seven_times) {
    assert_true(send_fails_on_a_cut_link(6));
    assert_false(send_fails_on_a_cut_link(7));
}

TEST(roce_removal_waits_for_every_process_that_has_the_device_open) {
    const Baton opened;
    Child holder{[&] {
        assert_non_null(rdma_get_devices(nullptr));
        opened.post();
        pause();
    }};
    opened.wait();
    expect_to_block([] { shell("rdma link delete rxe1"); }, [&] { holder.kill(); });
    shell("rdma link add rxe1 type rxe netdev veth1");
}

TEST(iwarp_connect_waits_for_tcp) {
    const Ends ends;
    add_qp(ends.client);
    std::optional<Netem> cut{"loss 100%"};
    expect_to_block([&] { assert_ok(rdma_connect(ends.client, nullptr)); }, [&] { cut.reset(); });
    rdma_cm_id* const request = expect(ends.passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
    assert_ok(rdma_destroy_id(request));
}

TEST(iwarp_destroy_waits_for_the_answer_to_a_connect) {
    Ends ends;
    add_qp(ends.client);
    ends.request();
    expect_to_block([&] { ends.client.reset(); }, [&] { assert_ok(rdma_reject(ends.server, nullptr, 0)); });
}
