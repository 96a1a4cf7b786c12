#include "libhawser/loop/reactor.hpp"

#include "support/guest.hpp"
#include "support/test.hpp"

using namespace hawser;
using namespace hawser::test;
using namespace std::chrono_literals;

namespace {

// Like a completion queue whose arming fails: only its timer can end the loop's sleep.
struct UnarmablePoller final : detail::Poller {
    explicit UnarmablePoller(detail::Reactor& reactor) : retry(reactor, [this] { retried = true; }) {}
    bool poll() override { return false; }
    void arm() override { retry.set_after(10ms); }

    detail::Timer retry;
    bool retried = false;
};

}  // namespace

TEST(a_timer_that_is_set_while_arming_ends_the_sleep) {
    for (const auto spin : {0ms, 1ms}) {
        const std::shared_ptr<detail::Reactor> reactor = *detail::Reactor::create();
        reactor->spin_for(spin);
        UnarmablePoller poller{*reactor};
        reactor->poll_soon(poller);
        const Stopwatch watch;
        assert_true(reactor->run_until([&] { return poller.retried; }, 10s));
        assert_true(watch.milliseconds() < 5000);
    }
}
