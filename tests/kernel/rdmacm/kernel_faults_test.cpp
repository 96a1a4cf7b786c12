// The kernel's own faults, which docs/faults.md lists. The suite shows each with Hawser's librdmacm and with
// rdma-core's. A failure here means that a kernel has been mended. Needs root.
#include <sys/wait.h>

#include <future>
#include <optional>

#include "kernel/rdmacm/fixtures.hpp"
#include "support/netem.hpp"
#include "support/peer_to_peer_client.hpp"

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

// Two ends that may each have one read under way, and memory that both may use in any way.
struct OneSidedEnds : Ends {
    explicit OneSidedEnds(uint32_t piece_size = 8192) : piece(piece_size) {
        rdma_conn_param one_read{.responder_resources = 1, .initiator_depth = 1};
        ibv_qp_init_attr attributes = small_qp();
        attributes.sq_sig_all = 0;
        assert_ok(rdma_create_qp(client, nullptr, &attributes));
        request(&one_read);
        answer(&one_read);
        region.reset(ibv_reg_mr(client->pd, memory.data(), memory.size(),
                                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE));
        assert_non_null(region.get());
    }

    // Between the first piece of the memory and the second.
    int try_post(decltype(&rdma_post_read) transfer, rdma_cm_id* id, uint32_t size, int flags) {
        return transfer(id, nullptr, memory.data(), size, region, flags,
                        reinterpret_cast<uintptr_t>(&memory[piece]), region->rkey);
    }

    void post(decltype(&rdma_post_read) transfer, rdma_cm_id* id, uint32_t size, int flags) {
        assert_ok(try_post(transfer, id, size, flags));
    }

    ibv_wc_opcode next_completion() const {
        ibv_wc completion{};
        expect_success(rdma_get_send_comp(client, &completion), completion);
        return completion.opcode;
    }

    const uint32_t piece;
    std::string memory = std::string(size_t{2} * piece, 'a');
    Held<ibv_mr> region;
};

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

TEST(roce_stops_connecting_once_the_host_has_dropped_a_request) {
    if (shell("uname -r").starts_with("6.1.")) {
        skip_test("Debian's 6.1 sends the request again");
    }
    Child child{[] {
        Ends ends;
        for (const bool dropped : {true, false}) {
            ends.client = route_across(ends.active, ends.port);
            shell(dropped ? "tc qdisc add dev veth1 root pfifo limit 0" : "tc qdisc del dev veth1 root");
            assert_ok(rdma_connect(ends.client, nullptr));
            assert_false(event_waits(ends.passive, dropped ? 500 : 3000));
        }
        assert_contains(shell("rdma resource show qp link rxe1/1"), "type GSI state ERR");
    }};
    siginfo_t ended{};
    waitid(P_PID, child.pid(), &ended, WEXITED | WNOWAIT);  // the device is mended however it ends
    shell("tc qdisc del dev veth1 root; rdma link delete rxe1 && rdma link add rxe1 type rxe netdev veth1");
    child.join();
}

TEST(roce_drops_a_rejection_that_overtakes_the_reply) {
    Ends ends;
    ends.client = route_across(ends.active, ends.port);
    ends.request();
    add_qp(ends.server);
    const Netem slow{"delay 3s"};
    assert_ok(rdma_accept(ends.server, nullptr));
    Netem::change("delay 0s");
    ends.server.reset();
    expect(ends.active, RDMA_CM_EVENT_ESTABLISHED);
    assert_false(event_waits(ends.active, 3000));
}

TEST(bare_removal_is_not_announced_when_rdma_cm_was_loaded_first) {
    shell(
        "modprobe rdma_cm && modprobe -a ib_uverbs crc32_generic rdma_rxe rdma_ucm && "
        "rdma link add rxe0 type rxe netdev veth0");
    const Baton listening;
    Child holder{[&] {
        const ChannelOwner channel = make_channel();
        const IdOwner listener = listen_on(channel, fresh_port());
        listening.post();
        event_waits(channel, -1);
    }};
    listening.wait();
    expect_to_block([] { shell("rdma link delete rxe0"); }, [&] { holder.kill(); });
}

TEST(iwarp_completes_a_write_before_an_earlier_read) {
    OneSidedEnds ends;
    const Netem slow{"delay 300ms"};
    ends.post(rdma_post_read, ends.client, 1, IBV_SEND_SIGNALED);
    ends.post(rdma_post_write, ends.client, 1, IBV_SEND_SIGNALED);
    assert_int_equal(ends.next_completion(), IBV_WC_RDMA_WRITE);
    assert_int_equal(ends.next_completion(), IBV_WC_RDMA_READ);
}

TEST(iwarp_uses_an_unsignalled_buffer_after_a_later_completion) {
    if (shell("uname -r").starts_with("6.1.")) {
        skip_test("the TCP of Debian's 6.1 copies the pages that it is lent");
    }
    for (const int flags : {int{IBV_SEND_SIGNALED}, 0}) {
        OneSidedEnds ends;
        const Netem slow{"delay 300ms"};
        ends.post(rdma_post_write, ends.client, ends.piece, flags);
        ends.post(rdma_post_write, ends.client, 1, IBV_SEND_SIGNALED);
        for (int left = flags != 0 ? 2 : 1; left > 0; --left) {
            ends.next_completion();
        }
        ends.memory.replace(0, ends.piece, ends.piece, 'b');
        ends.post(rdma_post_read, ends.client, 1, IBV_SEND_SIGNALED);
        ends.next_completion();
        assert_int_equal(ends.memory.find('b', ends.piece) != std::string::npos, flags == 0);
    }
}

// The race can also end in a flush, or in no completion for a write that was posted after the end.
TEST(iwarp_blames_itself_when_the_peer_goes_during_a_write) {
    assert_true(eventually(
        [] {
            OneSidedEnds ends{512 << 10};
            const auto gone = std::async(std::launch::async, [&] { ends.server.reset(); });
            ibv_wc completion{};
            const auto completed = [&] { return ibv_poll_cq(ends.client->send_cq, 1, &completion) == 1; };
            while (ends.try_post(rdma_post_write, ends.client, ends.piece, IBV_SEND_SIGNALED) == 0 &&
                   eventually(completed, std::chrono::milliseconds{200}) &&
                   completion.status == IBV_WC_SUCCESS) {
            }
            gone.wait();
            return completion.status == IBV_WC_LOC_QP_OP_ERR;
        },
        std::chrono::seconds{40}));
}

TEST(iwarp_stalls_when_both_ends_read_beyond_their_depth) {
    OneSidedEnds ends;
    ends.post(rdma_post_read, ends.client, 1, IBV_SEND_SIGNALED);
    ends.next_completion();
    const Netem slow{"delay 300ms"};
    for (rdma_cm_id* id : {ends.client.get(), ends.client.get(), ends.server.get(), ends.server.get()}) {
        ends.post(rdma_post_read, id, 1, IBV_SEND_SIGNALED);
    }
    ibv_wc completion{};
    assert_false(
        eventually([&] { return ibv_poll_cq(ends.client->send_cq, 1, &completion) != 0; }, far_too_long));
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

TEST(iwarp_destroy_waits_for_the_first_frame_of_a_peer_to_peer_client) {
    const Ends ends;
    const PeerToPeerClient client{{address_a(), ends.port}};
    rdma_cm_id* const accepted = expect(ends.passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
    add_qp(accepted);
    assert_ok(rdma_accept(accepted, nullptr));
    expect_to_block([&] { assert_ok(rdma_destroy_id(accepted)); }, [&] { client.finish_handshake(); });
}

TEST(iwarp_connect_fails_if_tcp_has_the_port_that_rdma_cm_chose) {
    const Ends ends;
    add_qp(ends.client);
    SocketAddress source{address_a(), be16toh(rdma_get_src_port(ends.client))};
    const int other = socket(AF_INET, SOCK_STREAM, 0);
    assert_ok(bind(other, source, source.length));
    assert_errno(rdma_connect(ends.client, nullptr), EADDRINUSE);
    close(other);
}
