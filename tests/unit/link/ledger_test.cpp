// Strides and the ring's account, against a byte-by-byte model.
#include "libhawser/blocks/ledger.hpp"

#include <random>

#include "support/test.hpp"

using namespace hawser::detail;

TEST(a_stride_agrees_with_walking_the_block) {
    std::mt19937 random{1};
    for (int round = 0; round < 2000; ++round) {
        const Stripes stripes{random() % 30, 1 + random() % 9, random() % 9};
        const uint64_t block_size = 1 + random() % 100;
        uint64_t nth = 0;
        for (uint64_t place = stripes.offset; place < block_size; ++place) {
            if ((place - stripes.offset) % (stripes.chunk + stripes.gap) < stripes.chunk) {
                assert_int_equal(stripes.place_of(nth), place);
                assert_int_equal(stripes.run_from(nth) > 1, stripes.place_of(nth + 1) == place + 1);
                ++nth;
            }
        }
        assert_int_equal(stripes.share_of(block_size), nth);
    }
}

// Senders fill, die and are replaced at random, and blocks are given back in any order.
TEST(a_block_is_whole_only_if_every_sender_filled_its_part) {
    constexpr unsigned senders = 3;
    constexpr uint64_t share = 40;
    unsigned seen[2] = {};
    for (unsigned seed = 0; seed < 200; ++seed) {
        std::mt19937 random{seed};
        const size_t count = 1 + random() % 5;
        Ledger ledger{senders * share, count, senders};
        std::optional<unsigned> seats[senders];
        std::vector<unsigned> parts_filled(1000);
        std::vector<uint64_t> held;
        uint64_t delivered = 0;
        for (int step = 0; step < 500; ++step) {
            const size_t who = random() % senders;
            std::optional<unsigned>& seat = seats[who];
            if (!seat) {
                assert_null(ledger.refusal_of({who * 10, 10, 20}));
                seat = ledger.join({who * 10, 10, 20});
            } else if (random() % 20 == 0) {
                ledger.lose(*std::exchange(seat, std::nullopt));
            } else if (const uint64_t next = ledger.next_sequence(*seat); next < ledger.limit()) {
                assert_true(next >= delivered);
                assert_null(ledger.filled(*seat, next, share));
                ++parts_filled[static_cast<size_t>(next)];
            }
            while (const auto block = ledger.take_completed()) {
                assert_int_equal(block->sequence, delivered++);
                assert_int_equal(block->whole, parts_filled[static_cast<size_t>(block->sequence)] == senders);
                assert_int_equal(block->damaged, !block->whole);
                assert_int_equal(block->size == senders * share, block->whole);
                ++seen[block->whole ? 1 : 0];
                held.push_back(block->sequence);
            }
            if (!held.empty() && random() % 3 == 0) {
                std::swap(held[random() % held.size()], held.back());
                ledger.give_back(held.back());
                held.pop_back();
            }
            const uint64_t oldest = held.empty() ? delivered : *std::min_element(held.begin(), held.end());
            assert_int_equal(ledger.limit(), oldest + count);
        }
    }
    assert_true(seen[0] > 100 && seen[1] > 100);
}

TEST(a_sender_cannot_claim_blocks_out_of_turn) {
    Ledger ledger{100, 2, 1};
    const unsigned seat = ledger.join({});
    assert_contains(ledger.filled(seat, 1, 100), "out of turn");
    assert_contains(ledger.filled(seat, 0, 0), "impossible length");
    assert_contains(ledger.filled(seat, 0, 101), "impossible length");
    assert_null(ledger.filled(seat, 0, 100));
    assert_null(ledger.filled(seat, 1, 100));
    assert_contains(ledger.filled(seat, 2, 100), "out of turn");
}
