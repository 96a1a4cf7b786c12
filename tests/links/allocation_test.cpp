// Steady traffic allocates nothing.
#include "kernel/cxx/allocation.hpp"
#include "links/links.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

// The window of these links has its full size from the start, so it neither grows nor shrinks.
LinkOptions fixed_window() {
    return LinkOptions{}.buffer_count(2);
}

// The first rounds fill the pools, which also shows that the counter works.
void assert_steady_rounds_allocate_nothing(const std::function<void()>& round) {
    const auto allocations_in = [&](int rounds) {
        const long before = allocations_so_far();
        for (; rounds > 0; --rounds) {
            round();
        }
        return allocations_so_far() - before;
    };
    assert_true(allocations_in(10) > 0);
    assert_int_equal(allocations_in(40), 0);
}

}  // namespace

TEST(small_round_trips_with_default_options_allocate_nothing) {
    Pair<Messages> pair;
    const Data data = pattern(64);
    pair.server.on_message([&](Message message) { pair.server.post(message.bytes()).value(); });
    assert_steady_rounds_allocate_nothing([&] {
        for (int count = 0; count < 5; ++count) {
            pair.client.send(data, ample).get();
            pair.client.receive(ample).get();
        }
    });
}

TEST(steady_messages_allocate_nothing) {
    Pair<Messages> pair{fixed_window()};
    const Data data = pattern(20'000);
    assert_steady_rounds_allocate_nothing([&] {
        for (const size_t size : {size_t{0}, size_t{64}, size_t{3000}, data.size()}) {
            pair.client.send({data.data(), size}, ample).get();
            pair.server.post(pair.server.receive(ample).get().bytes()).value();
            pair.client.send_draft(*pair.client.draft(pair.client.receive(ample).get().size()), ample).get();
            pair.server.receive(ample).get();
        }
    });
}

// A registration allocates, so this and the next also show that none is made.
TEST(a_steady_stream_between_regions_allocates_nothing) {
    Pair<Stream> pair{fixed_window().direct_threshold(16 * kib)};
    const Region from = *pair.client.allocate(16 * kib);
    const Region into = *pair.server.allocate(16 * kib, RemoteAccess::write);
    assert_steady_rounds_allocate_nothing([&] {
        for (const size_t size : {size_t{64}, from.size()}) {
            auto receiving = pair.server.receive_all(into.bytes().first(size), ample);
            pair.client.send(from.bytes().first(size), ample).get();
            receiving.get();
        }
    });
    assert_int_equal(pair.client.stats().direct_bytes, beneath() == Beneath::tcp ? 0 : 50 * from.size());
}

TEST(steady_blocks_from_a_region_allocate_nothing) {
    Loop loop;
    Data memory(32 * kib);
    BlockReceiver receiver = BlockReceiver::listen(loop, any_port(), Ring::divide(memory, 2)).get();
    BlockSender sender =
        BlockSender::connect(loop, receiver.local_address().to_string(), "", ample, from_b()).get();
    const Region from = *sender.allocate(16 * kib);
    assert_steady_rounds_allocate_nothing([&] {
        auto receiving = receiver.receive(ample);
        sender.write(from.bytes(), ample).get();
        receiving.get();
    });
}
