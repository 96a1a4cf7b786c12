// Sends, reads and writes finish in the order in which they were started. Needs root.
#include "kernel/cxx/fixtures.hpp"
#include "support/netem.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

// A read, and a write behind it.
struct TwoTransfers {
    void start() {
        fill(theirs, "theirs");
        reading = pair.client.read(ours.slice(0, 6), theirs.remote(), plenty);
        writing =
            pair.client.write(ours.slice(8, 8), {theirs.remote().address + 8, theirs.remote().key}, plenty);
    }

    Loop loop;
    Pair pair{loop, Options{}.source(address_b())};
    Memory theirs = *pair.server.allocate(16, RemoteAccess::read_write);
    Memory ours = *pair.client.allocate(16, RemoteAccess::write);
    Operation<> reading;
    Operation<> writing;
};

}  // namespace

TEST(a_read_is_not_finished_by_a_later_write) {
    TwoTransfers two;
    const Netem slow{"delay 200ms"};
    two.start();
    two.reading.get();
    assert_true(two.ours.slice(0, 6).chars() == "theirs");
    two.writing.get();
}

TEST(a_write_behind_a_lost_read_is_lost_too) {
    TwoTransfers two;
    const Netem cut{"loss 100%"};
    two.start();
    assert_false(two.writing.ready_within(300ms));
    expect_error(two.pair.client.close(100ms).wait(), std::errc::timed_out);
    assert_false(two.reading.wait().has_value());
    assert_false(two.writing.wait().has_value());
}

TEST(a_write_behind_a_refused_read_fails) {
    TwoTransfers two;
    two.theirs = *two.pair.server.allocate(16, RemoteAccess::write);
    const Netem slow{"delay 100ms"};
    two.start();
    assert_false(two.reading.wait().has_value());
    assert_false(two.writing.wait().has_value());
}
