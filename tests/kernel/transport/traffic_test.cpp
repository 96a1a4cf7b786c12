// Random-size, checked traffic in both directions at once.
#include "links.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

struct Load {
    size_t total;
    size_t largest;
};

Task<> send_stream(Stream& stream, Load load, unsigned seed) {
    std::mt19937 random{seed};
    Data data(load.largest);
    for (size_t sent = 0; sent < load.total;) {
        const auto part =
            std::span{data}.first(std::min(load.total - sent, random_size(random, load.largest)));
        fill_pattern(part, sent, seed);
        (co_await stream.send(part, ample)).value();
        sent += part.size();
    }
    (co_await stream.shutdown(ample)).value();
}

Task<> receive_stream(Stream& stream, Load load, unsigned seed) {
    std::mt19937 random{seed + 100};
    Data data(load.largest + 1);
    size_t received = 0;
    for (size_t got = 1; got != 0; received += got) {
        const size_t room = random() % 2 == 0 ? data.size() : 1 + random_size(random, load.largest);
        got = (co_await stream.receive(std::span{data}.first(room), ample)).value();
        assert_pattern({data.data(), got}, received, seed);
    }
    assert_int_equal(received, load.total);
}

Task<> send_messages(Messages& messages, Load load, unsigned seed) {
    std::mt19937 random{seed};
    Data data(load.largest);
    for (size_t sent = 0; sent < load.total;) {
        const auto message = std::span{data}.first(random_size(random, load.largest));
        fill_pattern(message, sent, seed);
        (co_await messages.send(message, ample)).value();
        sent += message.size();
    }
}

Task<> receive_messages(Messages& messages, Load load, unsigned seed) {
    std::mt19937 random{seed};
    for (size_t received = 0; received < load.total;) {
        const Message message = (co_await messages.receive(ample)).value();
        assert_int_equal(message.size(), random_size(random, load.largest));
        assert_pattern(message.bytes(), received, seed);
        received += message.size();
    }
}

void exchange(Loop& loop, Stream& end, Load load, unsigned own_seed, unsigned peer_seed) {
    loop.spawn(send_stream(end, load, own_seed));
    loop.spawn(receive_stream(end, load, peer_seed));
}

void exchange(Loop& loop, Messages& end, Load load, unsigned own_seed, unsigned peer_seed) {
    loop.spawn(send_messages(end, load, own_seed));
    loop.spawn(receive_messages(end, load, peer_seed));
}

long not_ready_count() {
    return on_iwarp() ? 0 : device_counter("rcvd_rnr_err") + device_counter("send_rnr_err");
}

// Each end has a process to itself, so that they really run at once.
template <class End>
LinkStats cross_traffic(const LinkOptions& options, Load load) {
    const long not_ready_before = not_ready_count();
    const Baton done;
    Remote<End> remote{[&](Loop& loop, End& end) {
                           exchange(loop, end, load, 2, 1);
                           loop.finish();
                           end.close(ample).get();
                           done.post();
                       },
                       options};
    exchange(remote.loop, remote.end, load, 1, 2);
    remote.loop.finish();
    remote.end.close(ample).get();
    done.wait();
    assert_int_equal(not_ready_count(), not_ready_before);
    return remote.end.stats();
}

}  // namespace

TEST(a_stream_carries_random_traffic_both_ways) {
    assert_true(cross_traffic<Stream>({}, {12 * mib, mib}).direct_bytes > 0);
}

TEST(a_stream_carries_small_sends_both_ways) {
    cross_traffic<Stream>({}, {2 * mib, 3000});
}

TEST(a_stream_carries_random_traffic_in_the_smallest_buffers) {
    cross_traffic<Stream>(smallest_buffers(), {128 * kib, 4000});
}

TEST(a_stream_mixes_direct_writes_with_the_smallest_buffers) {
    assert_true(
        cross_traffic<Stream>(smallest_buffers().direct_threshold(300), {128 * kib, 4000}).direct_bytes > 0);
}

TEST(messages_carry_random_traffic_both_ways) {
    assert_true(cross_traffic<Messages>({}, {12 * mib, mib}).direct_bytes > 0);
}

TEST(messages_carry_small_ones_both_ways) {
    cross_traffic<Messages>({}, {2 * mib, 3000});
}

TEST(messages_carry_random_traffic_in_the_smallest_buffers) {
    cross_traffic<Messages>(smallest_buffers(), {128 * kib, 4000});
}

TEST(messages_mix_direct_writes_with_the_smallest_buffers) {
    assert_true(
        cross_traffic<Messages>(smallest_buffers().direct_threshold(300), {256 * kib, 4000}).direct_bytes >
        0);
}

TEST(ends_with_different_buffers_use_the_smaller) {
    Pair<Messages> pair{LinkOptions{}.buffer_size(64 * kib).buffer_count(3), LinkOptions{}.buffer_size(500)};
    exchange(pair.loop, pair.client, {256 * kib, 20'000}, 1, 2);
    exchange(pair.loop, pair.server, {256 * kib, 20'000}, 2, 1);
    pair.loop.finish();
    assert_true(pair.client.stats().frames_sent > 256 * kib / 500);
}
