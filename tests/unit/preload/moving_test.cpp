// Version 1 of the messages, byte for byte as docs/preload-protocol.md has them.
#include <string>

#include "preload/moving/wire.hpp"
#include "support/test.hpp"

namespace hawser::preload::moving {
namespace {

std::string hex(Bytes bytes) {
    std::string text;
    for (const uint8_t byte : bytes) {
        text += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    }
    return text;
}

Sample sample_of(std::string_view text) {
    Sample sample;
    sample.add({reinterpret_cast<const uint8_t*>(text.data()), text.size()});
    return sample;
}

}  // namespace

TEST(a_greeting_has_its_documented_layout) {
    auto bytes = Greeting{0x1f90, 0xd1, 0xa1a2, 0xc1, {0xee, 0xff}}.encode();
    assert_string_equal(hex(bytes).c_str(),
                        "4857545001001f90"
                        "00000000000000d1"
                        "000000000000a1a2"
                        "000000c100000000"
                        "eeff0000000000000000000000000000");
    assert_true(Greeting::decode(bytes)->encode() == bytes);
    assert_false(Greeting::decode(Bytes{bytes}.first(47)).has_value());
    bytes[4] = 2;
    assert_false(Greeting::decode(bytes).has_value());
}

TEST(a_marker_has_its_documented_layout) {
    const auto bytes = Marker{{0xee}, Marker::Kind::resume, 0x11, 0x12, 0x1234}.encode();
    assert_string_equal(hex(bytes).c_str(),
                        "ee000000000000000000000000000000"
                        "0000000200000011"
                        "0000001200000000"
                        "0000000000001234");
    assert_true(Marker::decode(bytes)->encode() == bytes);
}

TEST(a_status_has_its_documented_layout_and_a_torn_one_is_refused) {
    const auto old = Status{1, 2, 3, 4, 5, 6, 7, 8, 9, 1, false, false}.encode();
    const auto next = Status{2, 3, 4, 5, 6, 7, 8, 9, 10, 2, true, true, true}.encode();
    assert_string_equal(hex(next).c_str(),
                        "0000000200000003"
                        "0000000400000005"
                        "0000000000000006"
                        "0000000000000007"
                        "0000000000000008"
                        "0000000000000009"
                        "000000000000000a"
                        "0201010100000000"
                        "51a75c4bfbf96c9b");
    assert_true(Status::decode(next)->encode() == next);
    for (size_t placed = 4; placed < Status::size; ++placed) {
        auto torn = old;
        std::copy_n(next.begin(), placed, torn.begin());
        assert_false(Status::decode(torn).has_value());
    }
}

TEST(digests_depend_on_the_first_256_bytes_and_their_direction) {
    const Digests digests = Digests::of(sample_of("question"), sample_of("answer"));
    assert_int_equal(digests.request, 0x4ed3);
    assert_int_equal(digests.reply, 0xa54e284667b5d17f);
    assert_int_equal(digests.confirmation, 0xb66ad01965642358);
    assert_int_not_equal(Digests::of(sample_of("questiona"), sample_of("nswer")).reply, digests.reply);
    const std::string full(Sample::size, 'x');
    assert_int_equal(Digests::of(sample_of(full + "a"), {}).reply,
                     Digests::of(sample_of(full + "b"), {}).reply);
}

}  // namespace hawser::preload::moving
