// Links on a card.
#include <infiniband/verbs.h>

#include <algorithm>

#include <hawser/device.hpp>

#include "cards/removal.hpp"
#include "links/links.hpp"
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
    const int descriptors = open_descriptors();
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
