// Batches of one-sided reads and writes.
#include "links/pages.hpp"

#include <cstring>

using namespace hawser;
using namespace hawser::test;

namespace {

// Entries that overlap nowhere in the remote memory. Some adjoin at both ends, and some are empty.
std::vector<PageRange> random_entries(std::mt19937& random, size_t size) {
    std::vector<PageRange> entries;
    for (uint64_t remote = 0, local = 0; remote < size;) {
        const uint64_t length = std::min<uint64_t>(random_size(random, 40'000), size - remote);
        if (random() % 3 != 0 || local + length > size) {
            local = random() % (size - length + 1);
        }
        entries.push_back({local, remote, length});
        local += length;
        remote += length + (random() % 4 == 0 ? random() % 100 : 0);
    }
    return entries;
}

template <class End>
void move_random_batches(MemoryGroup::Trust trust, bool from_group) {
    Offered<End> link{512 * kib, trust};
    Data ordinary(link.own.size());
    const std::span<std::byte> own = from_group ? link.own.bytes() : std::span{ordinary};
    std::mt19937 random{7};
    Data model(own.size());
    for (unsigned round = 0; round < 2; ++round) {
        std::vector<PageRange> entries = random_entries(random, own.size());
        fill_pattern(own, 0, round);
        for (const PageRange& entry : entries) {
            memcpy(model.data() + entry.remote, own.data() + entry.local, entry.length);
        }
        link.pair.client.write_pages(own, link.handle, entries, ample).get();
        assert_memory_equal(link.pool.data(), model.data(), model.size());

        Data expected{own.begin(), own.end()};
        for (PageRange& entry : entries) {
            std::swap(entry.local, entry.remote);
            memcpy(expected.data() + entry.local, model.data() + entry.remote, entry.length);
        }
        link.pair.client.read_pages(own, link.handle, entries, ample).get();
        assert_memory_equal(own.data(), expected.data(), expected.size());
    }
}

void assert_pages_reversed(Bytes pool, size_t count, size_t pages, unsigned seed) {
    for (size_t index = 0; index < count; ++index) {
        assert_pattern({pool.data() + (pages - 1 - index) * page, page}, index * page, seed);
    }
}

}  // namespace

TEST(random_batches_move_what_they_name) {
    move_random_batches<Messages>(MemoryGroup::Trust::peers, true);
    move_random_batches<Stream>(MemoryGroup::Trust::none, true);
    move_random_batches<Messages>(MemoryGroup::Trust::none, false);
}

TEST(a_note_arrives_only_when_every_page_has_landed) {
    constexpr size_t pages = 300;
    Offered link{pages * page};
    fill_pattern(link.own.bytes(), 0, 3);
    auto writing = link.pair.client.write_pages(link.own.bytes(), link.handle,
                                                {in_order(pages), backwards(pages), page}, ample, "landed");
    assert_true(link.pair.server.receive(ample).get().chars() == "landed");
    assert_pages_reversed(link.pool.bytes(), pages, pages, 3);
    writing.get();

    // After a read's note, the owner may change the pages.
    std::ranges::fill(link.own.bytes(), std::byte{});
    auto reading = link.pair.client.read_pages(link.own.bytes(), link.handle,
                                               {in_order(pages), backwards(pages), page}, ample, "taken");
    assert_true(link.pair.server.receive(ample).get().chars() == "taken");
    fill_pattern(link.pool.bytes(), 0, 4);
    reading.get();
    assert_pattern(link.own.bytes(), 0, 3);
}

TEST(notes_keep_the_order_of_their_batches_on_a_stream_until_its_shutdown) {
    constexpr size_t batches = 200;
    Offered<Stream> link{batches * 64};
    fill_pattern(link.own.bytes(), 0, 1);
    std::vector<Operation<>> writes;
    for (uint64_t index = 0; index < batches; ++index) {
        const std::array entries{PageRange{index * 64, index * 64, 64}};
        writes.push_back(
            link.pair.client.write_pages(link.own.bytes(), link.handle, entries, ample, Bytes::of(index)));
    }
    auto shutting = link.pair.client.shutdown(ample);
    uint64_t note = 0;
    const auto room = std::as_writable_bytes(std::span{&note, 1});
    for (uint64_t index = 0; index < batches; ++index) {
        link.pair.server.receive_all(room, ample).get();
        assert_int_equal(note, index);
        assert_pattern(link.pool.bytes().first((index + 1) * 64), 0, 1);
    }
    assert_int_equal(link.pair.server.receive(room, ample).get(), 0);
    for (Operation<>& write : writes) {
        write.get();
    }
    shutting.get();
    assert_fails(
        link.pair.client.write_pages(link.own.bytes(), link.handle, std::vector<PageRange>{}, ample, "late")
            .wait(),
        broken_pipe);
}

TEST(an_empty_batch_carries_its_note) {
    Offered link{page};
    link.pair.client.write_pages({}, link.handle, std::vector<PageRange>{}, ample, "only this").get();
    assert_true(link.pair.server.receive(ample).get().chars() == "only this");
}

TEST(a_bad_entry_is_refused_with_its_index_before_anything_moves) {
    Offered link{8 * page};
    fill_pattern(link.own.bytes(), 0, 1);
    const auto write = [&](const PageList& list, Bytes note = "note") {
        return link.pair.client.write_pages(link.own.bytes(), link.handle, list, ample, note).wait();
    };
    for (const PageRange bad : {PageRange{8 * page, 0, 1},
                                {0, 7 * page + 1, page},
                                {UINT64_MAX, 0, 2},
                                {0, UINT64_MAX, 2},
                                {1, 1, UINT64_MAX}}) {
        const Error error = error_of(write(std::vector<PageRange>{{0, 0, page}, {page, 0, 0}, bad, bad}));
        assert_true(error == std::errc::result_out_of_range && error.bad_entry() == 2 &&
                    error.entries_done() == 0);
        assert_contains(error.message(), "entry 2");
    }
    assert_true(error_of(write({in_order(2), PageNumbers{0, 8}, page})).bad_entry() == 1);
    assert_true(error_of(write({in_order(2), PageNumbers{0, uint64_t{1} << 52}, page})).bad_entry() == 1);
    assert_fails(write({in_order(2), in_order(3), page}), invalid_argument);
    assert_fails(write({in_order(2), in_order(2), 0}), invalid_argument);
    assert_fails(write({in_order(1), in_order(1), page}, Data(longest_batch_note + 1)), message_size);

    const Offered other{page};
    assert_fails(link.pair.client.write("x", other.handle, 0, ample).wait(), bad_address);
    assert_false(link.pair.client.write("x", RemoteHandle{}, 0, ample).wait().has_value());
    link.pair.client.send("first", ample).get();
    assert_true(link.pair.server.receive(ample).get().chars() == "first");
    assert_true(is_zero(link.pool.bytes()));
}

TEST(a_batch_has_up_to_a_million_entries) {
    constexpr size_t most = PageList::most_entries;
    Offered link{most};
    fill_pattern(link.own.bytes(), 0, 2);
    PageNumbers numbers = in_order(most + 1);
    assert_fails(
        link.pair.client.write_pages(link.own.bytes(), link.handle, {numbers, numbers, 1}, ample).wait(),
        argument_list_too_long);
    numbers.pop_back();
    link.pair.client.write_pages(link.own.bytes(), link.handle, {numbers, numbers, 1}, ample).get();
    assert_pattern(link.pool.bytes(), 0, 2);
}

TEST(flush_and_close_wait_for_writes) {
    constexpr size_t pages = 256;
    Offered link{pages * page};
    for (const unsigned seed : {1, 2}) {
        fill_pattern(link.own.bytes(), 0, seed);
        auto writing = link.pair.client.write_pages(link.own.bytes(), link.handle,
                                                    {in_order(pages), backwards(pages), page}, ample);
        (seed == 1 ? link.pair.client.flush(ample) : link.pair.client.close(ample)).get();
        assert_pages_reversed(link.pool.bytes(), pages, pages, seed);
        assert_true(writing.ready());
        writing.get();
    }
}

TEST(a_batch_that_is_given_up_says_what_is_done_and_lets_go_of_its_memory) {
    constexpr size_t pages = 512;
    enum class Way { stop_token, deadline, cancel };
    for (const Way way : {Way::stop_token, Way::deadline, Way::cancel}) {
        for (const bool writes : {true, false}) {
            Offered link{pages * page};
            const std::span<std::byte> source = writes ? link.own.bytes() : link.pool.bytes();
            const std::span<std::byte> target = writes ? link.pool.bytes() : link.own.bytes();
            fill_pattern(source, 0, 1);
            const PageNumbers from = in_order(pages);
            const PageNumbers to = backwards(pages);
            std::stop_source stop;
            const Until until{way == Way::deadline ? 0s : ample, stop.get_token()};
            auto moving =
                writes ? link.pair.client.write_pages(source, link.handle, {from, to, page}, until, "note")
                       : link.pair.client.read_pages(target, link.handle, {to, from, page}, until, "note");
            if (way == Way::stop_token) {
                stop.request_stop();
            } else if (way == Way::cancel) {
                moving.cancel();
            }
            const Error error = error_of(moving.wait());
            assert_true(error ==
                        (way == Way::deadline ? std::errc::timed_out : std::errc::operation_canceled));
            assert_in_range(error.entries_done(), 0, pages - 1);
            assert_int_equal(error.transferred(), error.entries_done() * page);
            assert_pages_reversed(target, error.entries_done(), pages, 1);
            assert_true(!link.pair.client.is_open() || error.entries_done() > 0);

            // A write that was already on its way may still land, but only with the old bytes.
            fill_pattern(link.own.bytes(), 0, 2);
            assert_false(link.pair.server.receive(100ms).wait().has_value());
            assert_pattern(link.own.bytes(), 0, 2);
            for (size_t index = 0; writes && index < pages; ++index) {
                assert_true(memcmp(&target[to[index] * page], &source[index * page], 64) != 0);
            }
        }
    }
}

TEST(a_stream_never_goes_on_after_half_a_note) {
    Pair<Stream> pair{smallest_buffers()};
    Region region = *pair.server.allocate(page, RemoteAccess::write);
    *pair.server.offer(1, region);
    const RemoteHandle handle = pair.client.find_offer(1, ample).get();
    assert_fails(
        pair.client.write_pages({}, handle, std::vector<PageRange>{}, 50ms, pattern(longest_batch_note))
            .wait(),
        timed_out);
    assert_false(pair.client.is_open());
}
