// What links cost, in counts that don't depend on the machine's speed.
#include "kernel/cxx/allocation.hpp"
#include "links.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

// Growing and shrinking the window allocates, and a slow machine may do either at any time. The first
// round always allocates, which shows that the counter works.
void assert_steady_rounds_allocate_nothing(const std::function<void()>& round) {
    int clean_rounds = 0;
    for (int count = 0; count < 40; ++count) {
        const long before = allocations_so_far();
        round();
        clean_rounds += allocations_so_far() == before ? 1 : 0;
    }
    assert_in_range(clean_rounds, 25, 39);
}

}  // namespace

TEST(an_idle_link_pins_at_most_64_kib_and_has_no_descriptor) {
    Loop loop;
    StreamListener listener = Stream::listen(loop, any_port()).get();
    std::vector<Stream> ends;
    const auto add_link = [&] {
        ends.push_back(Stream::connect(loop, listener.local_address().to_string(), ample, from_b()).get());
        ends.push_back(listener.accept(ample).get());
    };
    add_link();
    const int descriptors = open_descriptors();
    for (int count = 0; count < 9; ++count) {
        add_link();
    }
    assert_int_equal(open_descriptors(), descriptors);
    assert_in_range(pinned_kib(), 20, 20 * 64);
    assert_int_equal(pinned_kib() * kib, 20 * ends[0].stats().pinned_bytes);

    ends.clear();
    listener = {};
    for (const char* kind : {"qp", "mr", "cm_id", "cq"}) {
        assert_int_equal(kernel_resources(kind), 0);
    }
}

TEST(pinned_bytes_counts_whole_pages) {
    Pair<Messages> pair{LinkOptions{}.buffer_size(1000)};
    const auto check = [&] {
        assert_int_equal(pinned_kib() * kib,
                         pair.client.stats().pinned_bytes + pair.server.stats().pinned_bytes);
    };
    check();
    const Data data = pattern(200'000);
    auto sending = pair.client.send(data, ample);
    pair.server.receive(ample).get();
    sending.get();
    check();
}

TEST(steady_messages_allocate_nothing) {
    Pair<Messages> pair;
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
    Pair<Stream> pair{LinkOptions{}.direct_threshold(16 * kib)};
    const Region from = *pair.client.allocate(16 * kib);
    const Region into = *pair.server.allocate(16 * kib, RemoteAccess::write);
    assert_steady_rounds_allocate_nothing([&] {
        for (const size_t size : {size_t{64}, from.size()}) {
            auto receiving = pair.server.receive_all(into.bytes().first(size), ample);
            pair.client.send(from.bytes().first(size), ample).get();
            receiving.get();
        }
    });
    assert_int_equal(pair.client.stats().direct_bytes, 40 * from.size());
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
