// Waiting for several operations, and for another thread.
#include <thread>

#include <hawser/hawser.hpp>

#include "support/test.hpp"

using namespace hawser;
using namespace std::chrono_literals;

TEST(when_any_names_each_operation_once) {
    Loop loop;
    const std::array<Event, 3> events;
    std::vector<Operation<>> waits;
    waits.reserve(events.size());
    for (const Event& event : events) {
        waits.push_back(event.wait(loop, forever));
    }
    assert_true(loop.when_any(waits, 1ms).wait().error() == std::errc::timed_out);
    for (const size_t index : {2, 0, 1}) {
        auto any = loop.when_any(waits, 10s);
        events[index].set();
        assert_int_equal(any.get(), index);
        waits[index].get();
    }
    assert_true(loop.when_any(waits, 10s).wait().error() == std::errc::no_message_available);
}

TEST(when_all_waits_for_failures_too_and_takes_no_result) {
    Loop loop;
    const Event event;
    auto never = event.wait(loop, 5ms);
    auto sleep = loop.sleep(1ms);
    auto dropped = loop.sleep(forever);
    bool resumed = false;
    const auto wait = [&]() -> Task<> {
        (co_await loop.when_all(std::tie(never, sleep, dropped), 10s)).value();
        resumed = true;
    };
    loop.spawn(wait());
    loop.run(20ms);
    assert_false(resumed);
    dropped = {};
    loop.finish();
    assert_true(resumed && never.wait().error() == std::errc::timed_out && sleep.wait().has_value());
    loop.when_all(std::tie(never, sleep), 0s).get();
}

TEST(an_operation_of_another_loop_is_refused) {
    Loop loop;
    Loop other;
    auto sleep = other.sleep(forever);
    assert_true(loop.when_all(std::tie(sleep), 10s).wait().error() == std::errc::invalid_argument);
}

TEST(an_event_wakes_every_loop_and_stays_set_until_it_is_reset) {
    for (int round = 0; round < 200; ++round) {
        const Event event;
        std::vector<std::jthread> threads;
        threads.reserve(3);
        for (int count = 0; count < 3; ++count) {
            threads.emplace_back([event, count] {
                Loop loop;
                const Result<> waited = event.wait(loop, count == 0 ? 0s : 30s).wait();
                assert_true(count == 0 || waited.has_value());
            });
        }
        event.set();
        threads.clear();
        Loop loop;
        assert_true(event.is_set() && event.wait(loop, 0s).wait().has_value());
        event.reset();
        assert_true(!event.is_set() && event.wait(loop, 0s).wait().error() == std::errc::timed_out);
    }
}
