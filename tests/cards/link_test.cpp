// Links on a card.
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include <algorithm>

#include <hawser/device.hpp>

#include "cards/removal.hpp"
#include "links/pages.hpp"
#include "support/load.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

// Both ends are on the device of that address.
struct Links {
    Links(Loop& loop, const char* host, int pairs, LinkOptions options = {}) {
        StreamListener listener = Stream::listen(loop, std::string{host} + ":0", ample, options).get();
        options.source(host);
        while (std::ssize(clients) < pairs) {
            clients.push_back(
                Stream::connect(loop, listener.local_address().to_string(), ample, options).get());
            servers.push_back(listener.accept(ample).get());
        }
    }

    std::vector<Stream> clients;
    std::vector<Stream> servers;
};

void check_delivery(Stream& from, Stream& to, size_t size) {
    Data received(size);
    auto receiving = to.receive_all(received, ample);
    from.send(pattern(size), ample).get();
    receiving.get();
    assert_pattern(received, 0, 0);
}

}  // namespace

TEST(every_size_around_a_links_inline_limit_arrives) {
    Pair<Stream> pair;
    for (size_t size = 1; size <= 130; ++size) {
        check_delivery(pair.client, pair.server, size);
    }
}

TEST(nothing_is_left_of_links_whose_card_has_gone) {
    const int descriptors = open_descriptors() + 1;  // the process keeps its counters
    std::jthread replugging;
    {
        Loop loop;
        Links links{loop, address_b(), 4};
        const Region outlives_its_link = *links.servers[0].allocate(100, RemoteAccess::write);
        replugging = replug_second_device();
        std::byte byte{};
        for (Stream& end : links.clients) {
            assert_false(end.receive({&byte, 1}, ample).wait().has_value());
        }
    }
    expect_nothing_left_of_removed_card(descriptors);
}

// The loop lives on, with no link or listener that could hear of the removal.
TEST(spares_do_not_hold_up_the_removal_of_their_card) {
    Loop loop;
    const int descriptors = open_descriptors() + 2;  // the counters, and the loop's event channel
    static_cast<void>(Links{loop, address_b(), 2});
    drive_until(loop, [] { return connections_held() == 2; });
    const Stopwatch watch;
    {
        const std::jthread replugging = replug_second_device();
        drive_until(loop, [] { return mapped_queues() == 0; });
        assert_in_range(watch.milliseconds(), 0, 8000);  // so they did not just expire
    }
    expect_nothing_left_of_removed_card(descriptors);
    assert_true(
        eventually([&] { return Stream::listen(loop, std::string{address_b()} + ":0").wait().has_value(); }));
    Links again{loop, address_b(), 1};
    check_delivery(again.clients[0], again.servers[0], 100);
}

TEST_WITHIN(five_thousand_links_leave_domains_for_other_programs, 400) {
    need_scarce_domains();
    Loop loop;
    Links links{loop, address_a(), scaled(5000) / 2, smallest_buffers().peer_timeout(300s)};
    for (size_t index = 0; index < links.clients.size(); ++index) {
        check_delivery(links.clients[index], links.servers[index], 100);
    }
    assert_in_range(kernel_resources("pd"), 2, card().domains / 32);
}

// There are enough links that some must share a domain where those are scarce.
TEST(a_peer_that_has_anothers_key_cannot_reach_its_memory) {
    Loop loop;
    Links links{loop, address_a(), card().domains > 5000 ? 2 : 18};
    Data exposed(64);
    const Region regions[] = {*links.servers[0].allocate(64, RemoteAccess::read_write),
                              *links.servers[0].expose(exposed, RemoteAccess::read_write)};
    const Data bytes = pattern(64);
    for (size_t other = 1; other < links.clients.size(); ++other) {
        const Region& region = regions[other / 2 % 2];
        const RemoteMemory guess{reinterpret_cast<uintptr_t>(region.data()), region.remote().key};
        // On iWARP the write itself succeeds, and the link breaks afterwards.
        static_cast<void>(links.clients[other].write(bytes, guess, ample).wait());
        Data read(64);
        assert_false(links.clients[other].read(read, guess, ample).wait().has_value());
    }
    for (const Region& region : regions) {
        assert_true(std::ranges::equal(region.bytes(), Data(64)));
        Data read(64);
        links.clients[0].write(bytes, region.remote(), ample).get();
        links.clients[0].read(read, region.remote(), ample).get();
        assert_true(read == bytes && std::ranges::equal(region.bytes(), bytes));
    }
}

TEST(links_work_on_when_other_programs_have_taken_the_remaining_domains) {
    need_scarce_domains();
    Loop loop;
    const Links first{loop, address_a(), 1};
    const Device device = *Device::open("rxe0");
    while (ibv_alloc_pd(device.native_context()) != nullptr) {
    }
    Links later{loop, address_a(), 1};
    check_delivery(later.clients[0], later.servers[0], 100);
}

// The same 16 MiB are mapped again and again, so that the guest needs little memory.
TEST_WITHIN(memory_longer_than_a_window_can_be_offered_and_be_a_ring, 180) {
    if (card().largest_window == UINT64_MAX) {
        skip_test("this card's windows have no limit");
    }
    constexpr size_t part = 16 * mib;
    const auto size = static_cast<size_t>(card().largest_window + part);
    const int file = memfd_create("part", 0);
    assert_ok(ftruncate(file, part));
    const std::span memory{
        static_cast<std::byte*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)), size};
    for (size_t offset = 0; offset < size; offset += part) {
        assert_ptr_equal(mmap(&memory[offset], part, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0),
                         &memory[offset]);
    }
    const LinkOptions patient = LinkOptions{}.peer_timeout(120s);
    for (const auto trust : {MemoryGroup::Trust::none, MemoryGroup::Trust::peers}) {
        const MemoryGroup group{trust};
        Pair<Messages> pair{patient, in_group(group, patient)};
        const SharedRegion pool = *group.add(memory);
        Region region = *pair.server.expose(memory, RemoteAccess::write);
        *pair.server.offer(1, region);
        pair.client
            .write(pattern(100, static_cast<unsigned>(trust)), pair.client.find_offer(1, ample).get(),
                   size - 100, ample)
            .get();
        assert_pattern(memory.last(100), 0, static_cast<unsigned>(trust));
    }
    Loop loop;
    BlockReceiver receiver =
        BlockReceiver::listen(loop, any_port(), Ring::divide(memory, size / part), ample, patient).get();
    BlockSender sender =
        BlockSender::connect(loop, receiver.local_address().to_string(), "", 120s, patient).get();
    sender.write(pattern(100, 9), ample).get();
    sender.finish(ample).get();
    assert_pattern(receiver.receive(ample).get().bytes(), 0, 9);
}

TEST(removal_ends_a_waiting_request_and_a_groups_links_and_the_group_goes_on) {
    const MemoryGroup group{MemoryGroup::Trust::peers};
    const SharedRegion pool = *group.allocate(page);
    const LinkOptions options = from_b(in_group(group));
    for (const bool removes : {true, false}) {
        std::jthread replugging;
        Loop loop;
        LinkListener listener =
            LinkListener::listen(loop, std::string{address_b()} + ":0", ample, options).get();
        auto connecting = Messages::connect(loop, listener.local_address().to_string(), ample, options);
        auto accepting = Messages::accept(loop, listener.next(loop, ample).get(), ample);
        Messages client = connecting.get();
        Messages server = accepting.get();
        Region region = *server.expose(pool.bytes(), RemoteAccess::write);
        *server.offer(1, region);
        client.write(pattern(page, removes ? 1 : 2), client.find_offer(1, ample).get(), 0, ample).get();
        assert_pattern(pool.bytes(), 0, removes ? 1 : 2);
        if (removes) {
            connecting = Messages::connect(loop, listener.local_address().to_string(), ample, options);
            LinkRequest waiting = listener.next(loop, ample).get();
            replugging = replug_second_device();
            assert_false(server.closed(ample).wait().has_value());
            assert_fails(listener.next(loop, ample).wait(), no_such_device);
            // The kernel ends the ids one by one, and may not have come to this one.
            Result<Messages> late = Messages::accept(loop, std::move(waiting), ample).wait();
            const Result<> ended = late ? late->closed(ample).wait() : Result<>{late.error()};
            assert_true(!ended && ended.error() != std::errc::timed_out);
        }
    }
}

// The loop is not driven, so no link reads the kernel's event.
TEST(a_group_lets_go_of_a_removed_card_though_its_links_end_before_they_hear) {
    const MemoryGroup group{MemoryGroup::Trust::peers};
    const SharedRegion pool = *group.allocate(page);
    const int descriptors = open_descriptors() + 1;  // the process keeps its counters
    {
        std::jthread replugging;
        Loop loop;
        const Links links{loop, address_b(), 1, in_group(group)};
        replugging = begin_to_replug_second_device();
    }
    expect_nothing_left_of_removed_card(descriptors);
}

// A card that is reset ends its links first, and comes back as another device.
TEST(a_group_without_links_lets_go_of_a_detached_card_when_it_takes_up_another) {
    if (!card().detaches_at_once || on_iwarp()) {
        skip_test("this needs two cards that detach from their programs");
    }
    const MemoryGroup group{MemoryGroup::Trust::peers};
    const SharedRegion pool = *group.allocate(page);
    {
        Loop loop;
        static_cast<void>(Links{loop, address_b(), 1, in_group(group)});
    }
    std::jthread replugging = begin_to_replug_second_device();
    Loop loop;
    Links links{loop, address_a(), 1, in_group(group)};
    replugging.join();
    check_delivery(links.clients[0], links.servers[0], 100);
}
