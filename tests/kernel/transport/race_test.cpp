#include "kernel/cxx/disturbance.hpp"
#include "links.hpp"

using namespace hawser;
using namespace hawser::test;

// The bursts bring in the thread that posts merged sends, and the links are destroyed with some unsent.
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
    assert_int_equal(kernel_resources("qp") + kernel_resources("mr"), 0);
}
