#include "links/traffic.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

void assert_direct_if_possible(const LinkStats& stats) {
    assert_int_equal(stats.direct_bytes > 0, beneath() != Beneath::tcp);
}

}  // namespace

TEST(a_stream_carries_random_traffic_both_ways) {
    assert_direct_if_possible(cross_traffic<Stream>({}, {12 * mib, mib}));
}

TEST(a_stream_carries_small_sends_both_ways) {
    cross_traffic<Stream>({}, {2 * mib, 3000});
}

TEST(a_stream_carries_random_traffic_in_the_smallest_buffers) {
    cross_traffic<Stream>(smallest_buffers(), {128 * kib, 4000});
}

TEST(a_stream_mixes_direct_writes_with_the_smallest_buffers) {
    assert_direct_if_possible(
        cross_traffic<Stream>(smallest_buffers().direct_threshold(300), {128 * kib, 4000}));
}

TEST(messages_carry_random_traffic_both_ways) {
    assert_direct_if_possible(cross_traffic<Messages>({}, {12 * mib, mib}));
}

TEST(messages_carry_small_ones_both_ways) {
    cross_traffic<Messages>({}, {2 * mib, 3000});
}

TEST(messages_carry_random_traffic_in_the_smallest_buffers) {
    cross_traffic<Messages>(smallest_buffers(), {128 * kib, 4000});
}

TEST(messages_mix_direct_writes_with_the_smallest_buffers) {
    assert_direct_if_possible(
        cross_traffic<Messages>(smallest_buffers().direct_threshold(300), {256 * kib, 4000}));
}

TEST(ends_with_different_buffers_use_the_smaller) {
    Pair<Messages> pair{LinkOptions{}.buffer_size(64 * kib).buffer_count(3), LinkOptions{}.buffer_size(500)};
    exchange(pair.loop, pair.client, {256 * kib, 20'000}, 1, 2);
    exchange(pair.loop, pair.server, {256 * kib, 20'000}, 2, 1);
    pair.loop.finish();
    assert_true(pair.client.stats().frames_sent > 256 * kib / 500);
}
