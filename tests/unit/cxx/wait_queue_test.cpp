#include "libhawser/loop/wait_queue.hpp"

#include "support/test.hpp"

using namespace hawser;
using namespace std::chrono_literals;

TEST(results_go_to_waiters_in_order_and_then_wait_themselves) {
    Loop loop;
    detail::WaitQueue<int> queue{*detail::Access::state(loop), Step::receive};
    auto first = queue.wait(forever);
    auto late = queue.wait(1ms);
    auto second = queue.wait(forever);
    assert_true(late.wait().error() == std::errc::timed_out);
    for (const int result : {1, 2, 3}) {
        queue.put(result);
    }
    queue.close(Error{std::errc::no_message_available, Step::receive});
    assert_true(first.get() == 1 && second.get() == 2 && queue.wait(0s).get() == 3);
    assert_true(queue.wait(forever).wait().error() == std::errc::no_message_available);
}

TEST(a_waiter_gets_grace_once_at_its_deadline_and_none_when_cancelled) {
    Loop loop;
    std::vector<bool> graces;
    detail::WaitQueue<> queue{*detail::Access::state(loop), Step::write, [&](auto& waiter, std::errc why) {
                                  if (!graces.emplace_back(waiter.allow_grace())) {
                                      queue.finish(waiter, Error{why, Step::write});
                                  }
                              }};
    assert_true(queue.wait(1ms).wait().error() == std::errc::timed_out);
    queue.wait(forever).cancel();
    assert_true(graces == (std::vector{true, false, false}) && queue.empty());
}

TEST(a_ring_keeps_its_order_as_it_wraps_and_grows) {
    detail::RingBuffer<int> ring;
    int pushed = 0;
    for (int popped = 0; popped < 100; ++popped) {
        ring.push(pushed++);
        ring.push(pushed++);
        assert_int_equal(ring.pop(), popped);
    }
    assert_true(ring.size() == 100 && ring[99] == 199);
}
