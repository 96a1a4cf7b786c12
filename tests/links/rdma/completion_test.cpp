// An operation is finished only when the device has done with it, however slow the network. Needs root.
#include <rdma/rdma_cma.h>

#include "links/links.hpp"
#include "support/devices.hpp"
#include "support/netem.hpp"
#include "support/sigpipe.hpp"

using namespace hawser;
using namespace hawser::test;

TEST(a_read_is_not_finished_by_a_later_send) {
    Pair<Stream> pair;
    const Region offered = *pair.server.allocate(4 * kib, RemoteAccess::read);
    fill_pattern(offered.bytes(), 0, 0);
    Data copy(4 * kib);
    const Data later(1000);
    const Netem slow{"delay 200ms"};
    auto reading = pair.client.read(copy, offered.remote(), ample);
    auto sending = pair.client.send(later, ample);
    reading.get();
    assert_pattern(copy, 0, 0);
    sending.get();
}

TEST(a_check_is_not_answered_by_a_later_send) {
    Pair<Stream> pair;
    const Data later(1000);
    const Netem cut{"loss 100%"};
    auto checking = pair.client.check(500ms);
    const auto sending = pair.client.send(later, ample);
    assert_fails(checking.wait(), timed_out);
}

TEST(a_frame_is_not_used_again_while_the_network_has_it) {
    Pair<Stream> pair{LinkOptions{}.direct_threshold(mib)};
    const Data data = pattern(512 * kib);
    Data room(data.size());
    const Netem slow{"delay 20ms"};
    auto sending = pair.client.send(data, ample);
    pair.server.receive_all(room, ample).get();
    assert_pattern(room, 0, 0);
    sending.get();
}

TEST(sends_on_soft_iwarp_finish_without_a_signal) {
    Pair<Stream> pair;
    const SigpipeInPosts posts{opened_devices().front()};
    for (const size_t size : {size_t{8}, 4 * kib, mib}) {
        const Data data = pattern(size);
        Data room(size);
        auto sending = pair.client.send(data, ample);
        pair.server.receive_all(room, ample).get();
        assert_pattern(room, 0, 0);
        sending.get();
    }
    SigpipeInPosts::assert_none_arrived();
}

// There are more than the send queue holds, so that the last are posted together.
TEST(the_source_of_a_finished_write_may_be_changed) {
    constexpr size_t piece = 8 * kib;
    constexpr size_t size = 100 * piece;
    Pair<Stream> pair;
    const Region target = *pair.server.allocate(size, RemoteAccess::write);
    const Region source = *pair.client.allocate(size);
    fill_pattern(source.bytes(), 0, 0);
    const Netem slow{"delay 20ms"};
    std::vector<Operation<>> writes;
    for (size_t at = 0; at < size; at += piece) {
        writes.push_back(pair.client.write(source.bytes().subspan(at, piece),
                                           {target.remote().address + at, target.remote().key}, ample));
    }
    for (size_t at = 0; at < size; at += piece) {
        writes[at / piece].get();
        fill_pattern(source.bytes().subspan(at, piece), at, 1);
    }
    pair.client.check(ample).get();
    assert_pattern(target.bytes(), 0, 0);
}
