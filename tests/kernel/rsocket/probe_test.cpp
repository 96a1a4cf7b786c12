// Probes on a connection that is in use. Needs root.
#include <rdma/rdma_cma.h>

#include <atomic>
#include <optional>

#include "sockets.hpp"
#include "support/devices.hpp"
#include "support/netem.hpp"
#include "support/sigpipe.hpp"

using namespace hawser::test;

// The small TCP buffer keeps the device in the middle of a send for most of the time.
TEST(probes_leave_a_busy_iwarp_sender_unharmed) {
    const std::string setting = "/proc/sys/net/ipv4/tcp_wmem";
    const std::string usual = shell("cat " + setting);
    shell("echo 4096 4096 4096 >" + setting);
    std::optional<Netem> slow{"delay 10ms"};
    Child child{[] {
        const Pair pair = rs.pair();
        rs.set(pair.client, IPPROTO_TCP, TCP_KEEPIDLE, 1);
        rs.set(pair.client, SOL_SOCKET, SO_KEEPALIVE, 1);
        const std::string piece = pattern(200'000);
        std::jthread sender{[&] {
            for (const Stopwatch watch; watch.milliseconds() < 3500;) {
                rs.put(pair.server, piece);
            }
            assert_ok(rshutdown(pair.server, SHUT_WR));
        }};
        int pieces = 0;
        for (std::string got; !(got = rs.take(pair.client, piece.size())).empty(); ++pieces) {
            assert_bytes(got, piece);
        }
        assert_true(pieces > 0);
    }};
    eventually([&] { return child.has_ended(); }, std::chrono::seconds{50});
    shell("echo '" + usual + "' >" + setting);
    slow.reset();
    assert_true(child.has_ended());
    child.join();
}

// The answer to a shorter read can end a connection of soft iWARP.
TEST(an_iwarp_probe_reads_32_bytes) {
    ibv_context* const device = opened_devices().front();
    static const auto device_post_send = device->ops.post_send;
    static std::atomic<unsigned> read_size;
    device->ops.post_send = [](ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
        if (request->opcode == IBV_WR_RDMA_READ) {
            read_size = request->sg_list->length;
        }
        return device_post_send(qp, request, refused);
    };
    const Pair pair = rs.pair();
    rs.set(pair.client, IPPROTO_TCP, TCP_USER_TIMEOUT, 2000);
    rs.put(pair.client, "before");
    assert_int_equal(rs.await(pair.client, POLLIN, 2500), 0);
    assert_int_equal(read_size, on_iwarp() ? 32 : 0);
    assert_bytes(rs.take(pair.server, 6), "before");
    check_transfer(pair, 200'000, 3000);
}

TEST(probes_and_sends_on_soft_iwarp_raise_no_signal) {
    const Pair pair = rs.pair();
    const SigpipeInPosts posts{opened_devices().front()};
    rs.set(pair.client, IPPROTO_TCP, TCP_USER_TIMEOUT, 2000);
    check_transfer(pair, 200'000, 3000);
    assert_int_equal(rs.await(pair.client, POLLIN, 1000), 0);
    SigpipeInPosts::assert_none_arrived();
}

// Soft-RoCE reports a gap only once. If that report is lost too, only the sender's ACK time-out mends the
// gap.
TEST(probes_let_the_device_time_out_and_repeat_a_lost_packet) {
    if (on_iwarp()) {
        skip_test("TCP has its own timer");
    }
    // About three of the kernel's ACK time-outs.
    const int patience_ms = shell("uname -r").starts_with("6.1.") ? 6800 : 1700;
    const Pair pair = pair_across_link();
    check_transfer(pair, 10, 10);
    const long gaps = device_counter("out_of_seq_request");
    const Netem lossy{"loss gemodel 100% 0% 0% 100%"};  // the first packet in each direction
    rs.put(pair.client, "lost,");
    rs.put(pair.client, "behind it");
    rs.set(pair.client, IPPROTO_TCP, TCP_USER_TIMEOUT, patience_ms);
    assert_int_equal(rs.await(pair.client, POLLIN, patience_ms * 5 / 4), 0);
    assert_bytes(rs.take(pair.server, 14), "lost,behind it");
    assert_true(device_counter("out_of_seq_request") > gaps);
}
