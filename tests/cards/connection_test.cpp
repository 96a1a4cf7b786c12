// C++ connections on a card.
#include "cards/removal.hpp"
#include "kernel/cxx/fixtures.hpp"

using namespace hawser;
using namespace hawser::test;

TEST(too_large_an_inline_size_is_named_or_cut) {
    Loop loop;
    const Listener listener = listen(loop, fresh_address(), plenty).get();
    const Options large = Options{}.inline_size(600);
    if (card().excess_inline != CardProfile::ExcessInline::cut_to_the_most) {
        expect_error(connect(loop, listener.local_address().to_string(), plenty, large).wait(),
                     std::errc::invalid_argument, "inline_size is 600");
        return;
    }
    Pair pair{loop, large};
    const Memory in = *pair.server.allocate(100);
    const Memory out = *pair.client.allocate(100);
    const std::string text(100, 'i');
    auto receiving = pair.server.receive(in, plenty);
    pair.client.send(fill(out, text), plenty).get();
    assert_true(in.slice(0, receiving.get()).chars() == text);
}

// The QP is stopped behind the library's back, as a card does when the peer's TCP connection ends.
TEST(a_post_to_a_stopped_qp_is_a_reset) {
    if (!on_iwarp()) {
        skip_test("this card takes the request, and flushes it");
    }
    for (const bool sends : {true, false}) {
        Loop loop;
        Pair pair{loop};
        ibv_qp_attr stopped{.qp_state = IBV_QPS_ERR};
        assert_int_equal(ibv_modify_qp(pair.client.native_qp(), &stopped, IBV_QP_STATE), 0);
        if (sends) {
            expect_error(pair.client.send({}, plenty).wait(), std::errc::connection_reset);
        } else {
            expect_error(pair.client.receive({}, plenty).wait(), std::errc::connection_reset);
        }
    }
}

TEST(an_empty_write_needs_no_key) {
    Loop loop;
    Pair pair{loop};
    assert_true(pair.client.write({}, RemoteMemory{}, plenty).wait().has_value());
}
