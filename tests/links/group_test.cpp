// Memory that several links share.
#include <sys/mman.h>

#include "links/pages.hpp"

using namespace hawser;
using namespace hawser::test;

TEST(a_group_refuses_memory_that_is_empty_or_in_it_already) {
    const MemoryGroup group;
    Data memory(3 * page);
    assert_fails(group.add({}), invalid_argument);
    assert_fails(group.allocate(0), invalid_argument);
    assert_fails(group.add_dmabuf(-1, 0, page), bad_file_descriptor);
    SharedRegion middle = *group.add(std::span{memory}.subspan(page, page));
    assert_fails(group.add(memory), file_exists);
    assert_fails(group.add(std::span{memory}.subspan(2 * page - 1)), file_exists);
    assert_true(group.add(std::span{memory}.first(page)).has_value());
    middle = {};
    assert_true(group.add(memory).has_value());
}

static void use_read_only_mapping(MemoryGroup::Trust trust) {
    Offered link{page, trust};
    auto* mapped = static_cast<std::byte*>(
        mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    fill_pattern({mapped, page}, 0, 5);
    assert_ok(mprotect(mapped, page, PROT_READ));
    const SharedRegion constant = *link.client_group.add_read_only({mapped, page});

    link.pair.client.write(constant.bytes(), link.handle, 0, ample).get();
    assert_pattern(link.pool.bytes(), 0, 5);
    assert_fails(link.pair.client.read(constant.bytes(), link.handle, 0, ample).wait(), permission_denied);
    assert_fails(link.pair.client.expose(constant.bytes(), RemoteAccess::write), permission_denied);

    Region region = *link.pair.client.expose_read_only(constant.bytes());
    *link.pair.client.offer(9, region);
    const RemoteHandle handle = link.pair.server.find_offer(9, ample).get();
    assert_true(handle.size() == page && handle.access() == RemoteAccess::read);
    Data got(page);
    link.pair.server.read(got, handle, 0, ample).get();
    assert_pattern(got, 0, 5);
    assert_fails(link.pair.server.write(got, handle, 0, ample).wait(), permission_denied);
}

TEST(a_read_only_mapping_is_a_source_and_an_offer_but_no_target) {
    use_read_only_mapping(MemoryGroup::Trust::none);
    use_read_only_mapping(MemoryGroup::Trust::peers);
}

TEST(without_trust_a_peer_reaches_only_what_it_was_offered) {
    const MemoryGroup group;
    const SharedRegion pool = *group.allocate(3 * page);
    for (const bool other_link : {true, false}) {
        Pair<Stream> first{{}, in_group(group)};
        Pair<Stream> second{{}, in_group(group)};
        Region region = *first.server.expose(pool.bytes().subspan(page, page), RemoteAccess::read_write);
        *first.server.offer(1, region);
        RemoteMemory stolen = first.client.find_region(1, ample).get().start;
        stolen.address += other_link ? 0 : page;
        assert_false((other_link ? second : first).client.write(pattern(16), stolen, 5s).wait().has_value());
        assert_true(is_zero(pool.bytes()));
    }
}

TEST(large_messages_move_between_the_memory_of_two_groups) {
    Offered<Stream> link{mib};
    link.pair.server.revoke(link.region, ample).get();
    link.region = {};
    fill_pattern(link.own.bytes(), 0, 1);
    auto receiving = link.pair.server.receive_all(link.pool.bytes(), ample);
    link.pair.client.send(link.own.bytes(), ample).get();
    receiving.get();
    assert_pattern(link.pool.bytes(), 0, 1);
    assert_int_equal(link.pair.client.stats().direct_bytes, beneath() == Beneath::tcp ? 0 : mib);
}

TEST(a_group_and_its_links_may_go_in_any_order) {
    const int before = resources_held();
    for (int first = 0; first < 4; ++first) {
        std::optional<MemoryGroup> group{std::in_place, MemoryGroup::Trust::peers};
        SharedRegion pool = *group->allocate(page);
        std::optional<Pair<Messages>> pair{std::in_place, in_group(*group)};
        Region region = *pair->server.expose(pool.bytes(), RemoteAccess::write);
        *pair->server.offer(1, region);
        pair->client.write("kept", pair->client.find_offer(1, ample).get(), 0, ample).get();
        const std::array<std::function<void()>, 4> steps{[&] { group.reset(); }, [&] { pool = {}; },
                                                         [&] { pair.reset(); }, [&] { region = {}; }};
        for (int step = 0; step < 4; ++step) {
            steps[(first + step) % 4]();
            assert_true(region.size() == 0 || Bytes{region.bytes().first(4)}.printable() == "kept");
        }
        assert_int_equal(resources_held(), before);
    }
}
