// What goes over the wire, and what a peer that breaks the rules can do.
#include <cstring>

#include "raw_peer.hpp"

using namespace hawser::test;

namespace {

std::string slot(uint64_t address, uint32_t key, uint32_t length) {
    std::string bytes(16, '\0');
    std::memcpy(&bytes[0], &address, 8);
    std::memcpy(&bytes[8], &key, 4);
    std::memcpy(&bytes[12], &length, 4);
    return bytes;
}

// Returns in how many messages the bytes came.
int receive_stream(RawPeer& peer, const std::string& expected) {
    int messages = 0;
    for (size_t got = 0; got < expected.size(); ++messages) {
        got += peer.receive(0);
    }
    assert_bytes(peer.buffer().substr(0, expected.size()), expected);
    return messages;
}

}  // namespace

TEST(the_greeting_and_the_first_grant_follow_the_protocol) {
    const Listener door = rs.listener();
    rs.set(door.fd, SOL_RDMA, RDMA_IOMAPSIZE, 600);
    RawPeer peer{door.address};
    peer.greeting[1] ^= 1;  // the other byte order
    assert_int_equal(peer.connect(), 0);
    assert_int_equal(peer.theirs(0, 1), 1);
    assert_int_equal(peer.theirs(2, 2), 384);
    assert_int_equal(peer.theirs(4, 4), 0x82);
    assert_int_equal(peer.theirs(20, 4), 2);
    assert_int_equal(peer.theirs(36, 4), 65536);
    assert_int_equal(peer.receive(4), 384);
    assert_bytes(peer.table().substr(16, 16),
                 slot(__builtin_bswap64(peer.theirs(24, 8) + 65536),
                      __builtin_bswap32(peer.theirs(32, 4) & UINT32_MAX), __builtin_bswap32(65536)));

    const int fd = rs.accepted(door);
    peer.send(2, 5);
    peer.send(7, 1);
    peer.send_data("hello");
    assert_bytes(rs.take(fd, 5), "hello");
    assert_ok(rshutdown(fd, SHUT_WR));
    assert_int_equal(peer.receive(7), 2);
    assert_ok(rclose(fd));
    assert_int_equal(peer.receive(7), 0);
}

TEST(sends_with_msg_more_are_merged_and_nothing_is_stranded) {
    const Listener door = rs.listener();
    RawPeer peer{door.address};
    assert_int_equal(peer.connect(), 0);
    const int fd = rs.accepted(door);
    const std::string all = pattern(64 * 1900);
    for (size_t at = 0; at < all.size(); at += 64) {
        assert_int_equal(rsend(fd, &all[at], 64, MSG_MORE), 64);
    }
    assert_in_range(receive_stream(peer, all), 8, 100);  // each 200 ms that pass may add one
}

TEST(a_peer_like_rdma_core_has_time_to_read_before_the_disconnect) {
    const Listener door = rs.listener();
    RawPeer peer{door.address};
    assert_int_equal(peer.connect(), 0);
    const int fd = rs.accepted(door);
    const Stopwatch watch;
    assert_ok(rclose(fd));
    assert_int_equal(peer.receive(7), 2);
    assert_int_equal(peer.receive(7), 0);
    assert_in_range(watch.milliseconds(), 999, 10000);
    assert_true(eventually([] { return kernel_resources("qp") == 1; }));
}

TEST(impossible_greetings_are_refused) {
    const Listener door = rs.listener();
    const std::function<void(RawPeer::Greeting&)> spoilers[] = {
        [](auto& greeting) { greeting[0] = 2; },
        [](auto& greeting) { greeting[2] = greeting[3] = 0; },
        [](auto& greeting) { greeting[23] = 0; },
        [](auto& greeting) { std::memset(&greeting[24], 0xff, 8); },
        [](auto& greeting) { std::memset(&greeting[36], 0, 4); },
    };
    for (const auto& spoil : spoilers) {
        RawPeer peer{door.address};
        spoil(peer.greeting);
        assert_int_equal(peer.connect(), ECONNREFUSED);
    }
    rs.put(rs.connected(door.address), "x");
    assert_bytes(rs.take(rs.accepted(door), 1), "x");
}

TEST(a_reply_that_is_no_greeting_fails_the_connect) {
    SocketAddress address{address_a(), fresh_port()};
    rdma_cm_id* listener = nullptr;
    assert_ok(rdma_create_id(nullptr, &listener, nullptr, RDMA_PS_TCP));
    assert_ok(rdma_bind_addr(listener, address));
    assert_ok(rdma_listen(listener, 1));
    std::jthread client{[&] { assert_errno(rconnect(rs.stream(), address, address.length), ENOTSUP); }};
    rdma_cm_id* request = nullptr;
    assert_ok(rdma_get_request(listener, &request));
    ibv_qp_init_attr attributes{.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    assert_ok(rdma_create_qp(request, nullptr, &attributes));
    rdma_accept(request, nullptr);
    client.join();
    rdma_destroy_ep(request);
    rdma_destroy_ep(listener);
}

TEST(a_broken_rule_ends_that_connection_alone) {
    const std::function<void(RawPeer&)> offences[] = {
        [](RawPeer& peer) { peer.send(0, 65536); },  // with the two bytes before, past the buffer
        [](RawPeer& peer) { peer.send(0, 0x1fffffff); },
        [](RawPeer& peer) { peer.send(4, RawPeer::credits + 1); },
        [](RawPeer& peer) { peer.send(4, 0xffff); },
        [](RawPeer& peer) { peer.send(6, 0); },
        [](RawPeer& peer) { peer.send(3, 1); },
        [](RawPeer& peer) { peer.send_to_table(4, RawPeer::credits, 16, slot(UINT64_MAX, 1, 100)); },
        [](RawPeer& peer) {
            peer.send_to_table(4, RawPeer::credits, 16, slot(4096, 1, 100));
            peer.send_to_table(4, RawPeer::credits, 0, slot(4096, 1, 100));
        },
    };
    const Pair bystander = rs.pair();
    const Listener door = rs.listener();
    for (const auto& offend : offences) {
        RawPeer peer{door.address};
        assert_int_equal(peer.connect(), 0);
        const int fd = rs.accepted(door);
        peer.send_data("ok");
        offend(peer);
        assert_bytes(rs.take(fd, 100), "ok");
        assert_errno(rread(fd, std::string(1, 0).data(), 1), ECONNRESET);
        assert_ok(rclose(fd));
        rs.put(bystander.client, "x");
        assert_bytes(rs.take(bystander.server, 1), "x");
    }
}

TEST(a_buffer_with_a_false_key_ends_the_connection) {
    const Listener door = rs.listener();
    RawPeer peer{door.address};
    peer.greeting[35] ^= 0x55;
    assert_int_equal(peer.connect(), 0);
    const int fd = rs.accepted(door);
    rs.put(fd, "x");
    assert_errno(rread(fd, std::string(1, 0).data(), 1), ECONNRESET);
}
