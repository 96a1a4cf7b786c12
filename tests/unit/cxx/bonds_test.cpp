#include "common/kernel/bonds.hpp"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/socket.h>

#include "support/test.hpp"

using namespace hawser;

namespace {

struct LinkMessage {
    nlmsghdr header{.nlmsg_len = sizeof(LinkMessage), .nlmsg_type = RTM_NEWLINK};
    ifinfomsg link{};
    rtattr attribute{.rta_len = RTA_LENGTH(sizeof(uint32_t)), .rta_type = IFLA_EVENT};
    uint32_t event = IFLA_EVENT_FEATURES;
};

bool prompts_checks(const LinkMessage& message, size_t size = sizeof(LinkMessage)) {
    int ends[2];
    assert_ok(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends));
    const base::Fd reader = *base::Fd::adopt(ends[0]);
    const base::Fd writer = *base::Fd::adopt(ends[1]);
    assert_int_equal(send(writer.get(), &message, size, 0), size);
    return kernel::read_link_news(reader.get());
}

}  // namespace

TEST(only_news_that_may_be_of_a_bond_prompts_checks) {
    assert_false(prompts_checks({}));
    assert_true(prompts_checks({.link = {.ifi_flags = IFF_MASTER}}));
    assert_true(prompts_checks({.event = IFLA_EVENT_BONDING_FAILOVER}));  // as a VLAN on the bond has it
    assert_true(prompts_checks({}, sizeof(LinkMessage) - 1));
}

TEST(failover_checks_end_only_after_a_whole_series_and_a_success) {
    kernel::FailoverChecks checks;
    checks.start_series();
    const base::Deadline first = checks.next();
    checks.start_series();
    assert_true(checks.next().when() == first.when());
    for (int check = 1; check <= 20; ++check) {
        assert_int_equal(checks.next_ends_series(), check == 10);
        checks.note_check(check < 10);
        assert_false(checks.next().is_never());
    }
    checks.note_check(true);
    assert_true(checks.next().is_never());
}
