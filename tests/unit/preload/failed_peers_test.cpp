#include "preload/failed_peers.hpp"

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::preload {
namespace {

constexpr base::Clock::time_point start{std::chrono::hours{1}};

Address peer(const char* host, uint16_t port) {
    test::SocketAddress address{host, port};
    return Address::parse(address, address.length).value();
}

}  // namespace

TEST(silence_is_remembered_for_the_host) {
    FailedPeers peers;
    peers.remember(peer("192.0.2.1", 80), ETIMEDOUT, start);
    peers.forget_refusals();
    assert_int_equal(peers.recall(peer("::ffff:192.0.2.1", 81), start + FailedPeers::refusal_lasts),
                     ETIMEDOUT);
    assert_int_equal(peers.recall(peer("192.0.2.2", 80), start), 0);
    assert_int_equal(peers.recall(peer("192.0.2.1", 80), start + FailedPeers::silence_lasts), 0);
}

TEST(a_refusal_is_remembered_for_the_port) {
    FailedPeers peers;
    peers.remember(peer("2001:db8::1", 80), ECONNREFUSED, start);
    assert_int_equal(peers.recall(peer("2001:db8::1", 80), start), ECONNREFUSED);
    assert_int_equal(peers.recall(peer("2001:db8::1", 81), start), 0);
    assert_int_equal(peers.recall(peer("2001:db8::1", 80), start + FailedPeers::refusal_lasts), 0);
    peers.forget_refusals();
    assert_int_equal(peers.recall(peer("2001:db8::1", 80), start), 0);
}

TEST(our_own_shortages_are_not_held_against_a_peer) {
    FailedPeers peers;
    peers.remember(peer("192.0.2.1", 80), ENOMEM, start);
    assert_int_equal(peers.recall(peer("192.0.2.1", 80), start), 0);
}

TEST(the_oldest_failure_makes_room) {
    FailedPeers peers;
    for (uint16_t port = 0; port <= FailedPeers::capacity; ++port) {
        peers.remember(peer("192.0.2.1", port), ECONNREFUSED, start);
    }
    assert_int_equal(peers.recall(peer("192.0.2.1", 0), start), 0);
    assert_int_equal(peers.recall(peer("192.0.2.1", 1), start), ECONNREFUSED);
}

}  // namespace hawser::preload
