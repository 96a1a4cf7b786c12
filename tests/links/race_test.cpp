#include "kernel/cxx/disturbance.hpp"
#include "links/links.hpp"

using namespace hawser;
using namespace hawser::test;

// The links are destroyed with some messages unsent.
TEST(signals_forks_and_cancelling_spoil_no_message) {
    disturb([](const std::stop_token& stop, std::atomic<int>& steps) {
        const auto size_of = [](unsigned number) { return number % 20 == 19 ? 40 * kib : 30; };
        while (!stop.stop_requested()) {
            Pair<Messages> pair{LinkOptions{}.direct_threshold(16 * kib)};
            for (unsigned number = 0; number < 60; ++number) {
                pair.client.post(pattern(size_of(number), number)).value();
            }
            for (unsigned number = 0; number < 45; ++number, ++steps) {
                const Result<Message> message = pair.server.receive({ample, stop}).wait();
                if (!message) {
                    assert_fails(message, operation_canceled);
                    return;
                }
                assert_int_equal(message->size(), size_of(number));
                assert_pattern(message->bytes(), 0, number);
            }
            pair.server.post("left").value();
            pair.server.post("behind").value();
        }
    });
    assert_int_equal(resources_held(), 0);
}

TEST(signals_forks_and_cancelling_spoil_no_stream) {
    disturb([](const std::stop_token& stop, std::atomic<int>& steps) {
        const Data data = pattern(40 * kib);
        // Data that arrives before the loop has seen the stop ends a receive with success.
        for (; !stop.stop_requested(); ++steps) {
            Data room(data.size());
            Pair<Stream> pair{LinkOptions{}.direct_threshold(16 * kib)};
            auto receiving = pair.server.receive_all(room, {ample, stop});
            const auto sending = pair.client.send(data, ample);
            const Result<size_t> received = receiving.wait();
            assert_pattern({room.data(), received ? room.size() : received.error().transferred()}, 0, 0);
            if (!received) {
                assert_fails(received, operation_canceled);
                return;
            }
        }
    });
    assert_int_equal(resources_held(), 0);
}

// Both ends are destroyed in the middle of a write.
TEST(signals_forks_and_cancelling_spoil_no_block) {
    disturb([](const std::stop_token& stop, std::atomic<int>& steps) {
        const Data data = pattern(60 * kib);
        while (!stop.stop_requested()) {
            Loop loop;
            Data memory(20 * kib);
            BlockReceiver receiver = BlockReceiver::listen(loop, any_port(), Ring::divide(memory, 2)).get();
            BlockSender sender =
                BlockSender::connect(loop, receiver.local_address().to_string(), "", ample, from_b()).get();
            const auto writing = sender.write(data, ample);
            for (size_t sequence = 0; sequence < 3; ++sequence, ++steps) {
                const Result<Block> block = receiver.receive({ample, stop}).wait();
                if (!block) {
                    assert_fails(block, operation_canceled);
                    return;
                }
                assert_int_equal(block->size(), 10 * kib);
                assert_pattern(block->bytes(), sequence * 10 * kib, 0);
            }
        }
    });
    assert_int_equal(resources_held(), 0);
}
