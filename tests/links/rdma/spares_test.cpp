// The queue pairs and buffers that a loop makes ahead of its connects and accepts. The tests with "warm" in
// their names also run on rdma-core's librdmacm.
#include <infiniband/verbs.h>
#include <poll.h>
#include <sys/resource.h>

#include <map>
#include <thread>

#include <hawser/device.hpp>

#include "links/pages.hpp"
#include "links/rdma/verbs_counts.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

constexpr long link_kib = 60;
constexpr int burst_links = 12;

int queue_pairs_after_burst() {
    return 2 * burst_links + (on_iwarp() ? 8 : 16);
}

int objects_made() {
    return verbs_counts.queue_pairs + verbs_counts.completion_queues + verbs_counts.registrations +
           verbs_counts.domains;
}

// Both ends of each link are on one loop.
struct Dialler {
    explicit Dialler(const LinkOptions& given = {})
        : options(from_b(given)), listener(Messages::listen(loop, any_port(), ample, given).get()) {}

    Operation<Messages> dial() {
        return Messages::connect(loop, listener.local_address().to_string(), ample, options);
    }

    std::array<Messages, 2> ask_and_answer() {
        Messages client = dial().get();
        client.send("question", ample).get();
        Messages server = listener.accept(ample).get();
        server.send(server.receive(ample).get().bytes(), ample).get();
        assert_true(client.receive(ample).get().chars() == "question");
        return {std::move(client), std::move(server)};
    }

    // The first two ends on a device bring no spare, and each later one brings one.
    void earn_two_spares() {
        for (int link = 0; link < (on_iwarp() ? 2 : 3); ++link) {
            ask_and_answer();
        }
    }

    void await_queue_pairs(int count) {
        drive_until(loop, [&] { return live_queue_pairs == count; });
    }

    void warm_up() {
        earn_two_spares();
        await_queue_pairs(2);
    }

    // No spare is made between these links, so they earn as many as a device may have.
    std::vector<Messages> burst() {
        std::vector<Operation<Messages>> dials(burst_links);
        std::ranges::generate(dials, [&] { return dial(); });
        std::vector<Messages> ends(dials.size());
        std::ranges::transform(dials, ends.begin(), [](Operation<Messages>& one) { return one.get(); });
        return ends;
    }

    Loop loop;
    LinkOptions options;
    MessageListener listener;
};

// While this lives the loop is never idle, so whatever is made, a link has waited for.
class KeptBusy {
public:
    explicit KeptBusy(Loop& loop) { post(loop, wanted_); }

private:
    static void post(Loop& loop, const std::weak_ptr<int>& wanted) {
        if (!wanted.expired()) {
            loop.post([&loop, wanted] { post(loop, wanted); });
        }
    }

    std::shared_ptr<int> wanted_ = std::make_shared<int>();
};

void expect_a_link_from_spares(Dialler& dialler) {
    const KeptBusy busy{dialler.loop};
    verbs_counts = {};
    const auto ends = dialler.ask_and_answer();
    printf("%d objects were made before the first answer\n", objects_made());
    assert_int_equal(objects_made(), 0);
}

void limit_locked_memory(size_t bytes) {
    if (geteuid() == 0) {
        skip_test("root has no locked-memory limit");
    }
    const rlimit limit{bytes, bytes};
    assert_ok(setrlimit(RLIMIT_MEMLOCK, &limit));
}

// No device here has vendor options, so these stand in. The nth queue pair to be asked has the nth offer.
struct VendorOptions {
    static constexpr uint32_t vendor = 0x15b3;

    std::vector<uint32_t> offered;
    std::map<const ibv_qp*, uint32_t> held;
    bool can_be_set = true;
} vendor_options;

}  // namespace

extern "C" int ibv_query_ece(ibv_qp* qp, ibv_ece* ece) {
    if (vendor_options.offered.empty()) {
        return EOPNOTSUPP;
    }
    if (!vendor_options.held.contains(qp)) {
        vendor_options.held.emplace(qp, vendor_options.offered.at(vendor_options.held.size()));
    }
    *ece = {.vendor_id = VendorOptions::vendor, .options = vendor_options.held[qp]};
    return 0;
}

extern "C" int ibv_set_ece(ibv_qp* qp, ibv_ece* ece) {
    if (vendor_options.offered.empty() || !vendor_options.can_be_set) {
        return EOPNOTSUPP;
    }
    vendor_options.held.at(qp) &= ece->options;
    return 0;
}

TEST(a_warm_loop_makes_nothing_between_a_connect_and_its_first_answer) {
    const MemoryGroup group{MemoryGroup::Trust::peers};
    const SharedRegion pool = *group.allocate(page);
    for (const LinkOptions& options : {LinkOptions{}, LinkOptions{}.lanes(1), in_group(group)}) {
        Dialler dialler{options};
        dialler.warm_up();
        for (int round = 0; round < 3; ++round) {
            expect_a_link_from_spares(dialler);
            // What a peer has known is never used again.
            assert_int_equal(live_queue_pairs, 0);
            dialler.await_queue_pairs(2);
            assert_int_equal(verbs_counts.queue_pairs, 2);
            assert_int_equal(verbs_counts.registrations, 4);
        }
    }
}

TEST(a_warm_link_agrees_on_its_cards_vendor_options) {
    if (on_iwarp()) {
        skip_test("iWARP carries no vendor options");
    }
    Dialler dialler;
    dialler.warm_up();
    vendor_options.offered = {0b0111, 0b1110};
    const auto ends = dialler.ask_and_answer();
    assert_int_equal(vendor_options.held.size(), 2);
    for (const auto& [qp, options] : vendor_options.held) {
        assert_int_equal(options, 0b0110);
    }
}

// As an mlx5 card from before vendor options does.
TEST(a_card_may_name_its_vendor_and_refuse_to_set_options) {
    vendor_options = {.offered = {0, 0}, .can_be_set = false};
    Dialler{}.ask_and_answer();
    assert_int_equal(vendor_options.held.size(), 2);
}

TEST(spares_do_not_keep_a_large_completion_queue) {
    Dialler dialler;
    std::vector<Messages> ends = dialler.burst();
    for (int link = 0; link < burst_links; ++link) {
        ends.push_back(dialler.listener.accept(ample).get());
    }
    dialler.await_queue_pairs(queue_pairs_after_burst());
    ends.clear();
    dialler.loop.run(100ms);
    assert_int_equal(live_queue_pairs, 0);
}

TEST(a_spare_takes_three_transitions_as_any_queue_pair_does) {
    Dialler dialler;
    dialler.warm_up();
    verbs_counts = {};
    const auto ends = dialler.ask_and_answer();
    assert_int_equal(verbs_counts.transitions, on_iwarp() ? 1 + 3 : 3 + 3);
}

TEST(a_program_with_one_link_gets_no_spare) {
    Dialler dialler;
    dialler.ask_and_answer();
    dialler.loop.run(100ms);
    assert_int_equal(resources_held() + kernel_resources("cq"), 0);
}

TEST(a_burst_waits_for_no_spare_and_leaves_eight_on_each_device) {
    Dialler dialler;
    dialler.warm_up();
    verbs_counts = {};
    const std::vector<Messages> ends = dialler.burst();
    assert_int_equal(verbs_counts.queue_pairs, 2 * burst_links - 2);

    const int all = queue_pairs_after_burst();
    dialler.await_queue_pairs(all);
    dialler.loop.run(100ms);
    assert_int_equal(connections_held(), all);
    assert_int_equal(pinned_kib(), all * link_kib);
}

TEST(a_spare_serves_only_links_of_its_shape) {
    Dialler dialler;
    dialler.warm_up();
    dialler.options.buffer_size(8192);
    const KeptBusy busy{dialler.loop};
    verbs_counts = {};
    const auto ends = dialler.ask_and_answer();
    assert_int_equal(verbs_counts.queue_pairs, 1);
}

TEST(a_foreign_loop_makes_spares_too) {
    Dialler dialler;
    {
        const KeptBusy busy{dialler.loop};
        dialler.earn_two_spares();
    }
    verbs_counts = {};
    for (pollfd readable{dialler.loop.fd(), POLLIN, 0}; verbs_counts.queue_pairs < 2;
         dialler.loop.process()) {
        assert_int_equal(poll(&readable, 1, 5000), 1);
    }
    expect_a_link_from_spares(dialler);
}

TEST(unused_spares_go_after_ten_seconds) {
    Dialler dialler;
    dialler.warm_up();
    dialler.listener = {};
    dialler.loop.run(10s);
    dialler.await_queue_pairs(0);
    assert_int_equal(resources_held() + kernel_resources("cq") + kernel_resources("cm_id"), 0);
}

TEST(spares_keep_to_the_budget_of_locked_memory) {
    limit_locked_memory(200 * kib);
    Dialler dialler;
    {
        const KeptBusy busy{dialler.loop};  // a spare that is due while a link is open finds no room
        dialler.earn_two_spares();
    }
    dialler.await_queue_pairs(1);
    dialler.loop.run(100ms);
    assert_int_equal(pinned_kib(), link_kib);
}

TEST(a_spare_that_finds_no_room_waits_for_the_next_link_that_misses_one) {
    limit_locked_memory(200 * kib);
    Dialler dialler;
    for (int link = 0; link < 3; ++link) {
        const auto ends = dialler.ask_and_answer();
        dialler.loop.run(100ms);
        assert_int_equal(pinned_kib(), 2 * link_kib);
    }
    dialler.loop.run(100ms);
    assert_int_equal(live_queue_pairs, 0);
    {
        const KeptBusy busy{dialler.loop};
        dialler.ask_and_answer();
    }
    dialler.await_queue_pairs(1);
}

TEST(spares_give_their_locked_memory_to_any_thread) {
    limit_locked_memory(mib);
    Dialler dialler;
    dialler.warm_up();
    std::thread{[] { Device::all()->front().allocate(mib).value(); }}.join();
    assert_int_equal(resources_held(), 0);
    dialler.ask_and_answer();
}

TEST(spares_give_their_queue_pairs_to_another_loop) {
    Dialler idle;
    idle.warm_up();
    most_queue_pairs = 2;
    Dialler other;
    const auto ends = other.ask_and_answer();
    assert_int_equal(connections_held(), 2);
    assert_fails(other.dial().wait(), not_enough_memory);
}

TEST(a_child_leaves_its_parents_spares_alone) {
    std::optional<Dialler> dialler{std::in_place};
    dialler->warm_up();
    for (const bool reclaims : {false, true}) {
        Child{[&] {
            Dialler own;
            if (reclaims) {
                reclaim_spares(own.loop);
            }
            dialler.reset();
            own.ask_and_answer();
        }}.join();
    }
    expect_a_link_from_spares(*dialler);
}
