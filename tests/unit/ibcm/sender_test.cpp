#include "ibcmd/sender.hpp"

#include <atomic>
#include <mutex>

#include "support/guest.hpp"
#include "support/test.hpp"

using namespace hawser;
using namespace hawser::ibcmd;

namespace {

constexpr uint16_t first_absent_lid = 1000;

AddressedMessage datagram(Owner owner, int lid, uint64_t serial = 0) {
    return {{.remote_lid = static_cast<uint16_t>(lid)}, {serial}, owner};
}

}  // namespace

TEST(each_lane_keeps_its_order) {
    std::atomic<uint64_t> next[8]{};
    Sender sender{[&](const AddressedMessage& sent) -> base::Status {
        assert_int_equal(sent.message.transaction, next[sent.address.remote_lid]++);
        return {};
    }};
    for (int serial = 0; serial < 4000; ++serial) {
        sender.post({datagram({1, 1}, serial % 8, serial / 8)});
    }
    sender.flush(std::chrono::seconds{30});
    assert_int_equal(sender.totals().sent, 4000);
}

TEST(blocked_sends_take_only_a_share_of_the_threads) {
    std::mutex gate;
    std::atomic<size_t> blocked{0};
    Sender sender{[&](const AddressedMessage& sent) -> base::Status {
        if (sent.address.remote_lid < first_absent_lid) {
            return {};
        }
        ++blocked;
        const std::lock_guard wait{gate};
        return base::Errno{ETIMEDOUT};
    }};
    std::unique_lock closed{gate};
    const auto post_to_absent_hosts = [&](uint64_t client) {
        for (int count = 0; count < 30; ++count) {
            sender.post({datagram({client, 1}, first_absent_lid + (count % 10))});
        }
    };
    post_to_absent_hosts(1);
    sender.post({datagram({2, 1}, 1)});
    assert_true(hawser::test::eventually([&] { return sender.totals().sent == 1 && blocked == 4; }));

    for (uint64_t client = 2; client <= 20; ++client) {
        post_to_absent_hosts(client);
    }
    sender.post({datagram({99, 2}, 1)});
    assert_true(hawser::test::eventually([&] { return sender.totals().sent == 2 && blocked == 32; }));

    closed.unlock();
    sender.flush(std::chrono::seconds{30});
    assert_int_equal(sender.totals().unsent, 600);
    assert_int_equal(blocked, 200);  // one try for each lane
}

TEST(a_source_with_no_way_to_a_host_spoils_no_other) {
    Sender sender{[](const AddressedMessage& sent) -> base::Status {
        return base::Errno{sent.address.gid_index == 0 ? EHOSTUNREACH : 0};
    }};
    AddressedMessage from_elsewhere = datagram({1, 1}, 1);
    from_elsewhere.address.gid_index = 1;
    sender.post({datagram({1, 1}, 1), from_elsewhere});
    sender.flush(std::chrono::seconds{30});
    assert_int_equal(sender.totals().sent, 1);
}
