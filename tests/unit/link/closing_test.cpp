// Probing a peer, and closing a link.
#include "libhawser/link/closing.hpp"

#include "support/test.hpp"

using namespace hawser::detail;

namespace {

void answer_probe(Liveness& liveness) {
    assert_true(liveness.probe_due());
    liveness.note_probe_posted();
    liveness.note_probe_answered();
}

}  // namespace

TEST(a_silent_peer_gets_three_probes_and_is_then_given_up) {
    Liveness liveness;
    liveness.note_heard();
    unsigned periods = 1;
    int probes = 0;
    for (; liveness.end_period(); ++periods) {
        if (liveness.probe_due()) {
            liveness.note_probe_posted();
            ++probes;
        }
    }
    assert_int_equal(periods, Liveness::periods);
    assert_int_equal(probes, 3);
}

TEST(a_peer_that_is_heard_from_is_not_probed) {
    Liveness liveness;
    for (int period = 0; period < 20; ++period) {
        liveness.note_heard();
        assert_true(liveness.end_period() && !liveness.probe_due());
    }
}

TEST(a_probe_that_was_under_way_does_not_answer_a_later_request) {
    Liveness liveness;
    liveness.request_probe();
    liveness.note_probe_posted();
    const uint64_t later = liveness.request_probe();
    assert_false(liveness.probe_due());
    liveness.note_probe_answered();
    assert_false(liveness.answered(later));
    answer_probe(liveness);
    assert_true(liveness.answered(later));
}

TEST(the_farewell_follows_the_confirmation_of_the_data) {
    using enum Closing::Action;
    Liveness liveness;
    Closing closing;
    closing.begin();
    assert_true(closing.next({.has_room = true}, liveness) == wait);
    const Closing::Facts posted{.all_posted = true, .has_room = true};
    assert_true(closing.next(posted, liveness) == post_probe);
    assert_true(closing.next(posted, liveness) == wait);
    answer_probe(liveness);
    assert_true(closing.next({.all_posted = true}, liveness) == wait);
    assert_true(closing.next(posted, liveness) == post_farewell_and_probe);
    assert_true(closing.next(posted, liveness) == wait);
    answer_probe(liveness);
    assert_true(closing.next(posted, liveness) == end);
}

TEST(confirmed_data_needs_no_probe_before_the_farewell) {
    Liveness liveness;
    Closing closing;
    closing.begin();
    assert_true(closing.next({true, true, true}, liveness) == Closing::Action::post_farewell_and_probe);
}
