#include "preload/holders.hpp"

#include <unistd.h>

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::preload {

using test::Baton;
using test::Child;

TEST(a_process_is_the_only_holder_once_the_other_has_left) {
    Holders holders;
    assert_true(holders.is_only_this_process());
    const Baton looked;
    const Baton left;
    holders.add_child();
    Child child{[&] {
        assert_false(holders.is_only_this_process());
        looked.post();
        left.wait();
        assert_true(holders.is_only_this_process());
    }};
    looked.wait();
    holders.leave();
    left.post();
    child.join();
}

TEST(a_child_that_is_killed_or_loses_track_counts_for_ever) {
    Holders killed;
    Holders lost;
    Holders left;
    for (Holders* holders : {&killed, &lost, &left}) {
        holders->add_child();
    }
    Child{[&] {
        lost.lose_track();
        left.leave();
        _exit(0);
    }}.join();
    assert_false(killed.is_only_this_process());
    assert_false(lost.is_only_this_process());
    assert_true(left.is_only_this_process());
}

TEST(a_long_lived_socket_keeps_its_count_while_many_others_come_and_go) {
    Holders old;
    old.add_child();
    old.leave();
    for (int count = 0; count < 200000; ++count) {
        Holders brief;
        brief.add_child();
        brief.leave();
        brief.leave();
    }
    assert_true(old.is_only_this_process());
}

}  // namespace hawser::preload
