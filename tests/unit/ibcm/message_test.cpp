// The codec, against bytes worked out from the wire format.
#include "ibcmd/protocol/message.hpp"

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "support/test.hpp"

using namespace hawser::ibcmd;

namespace {

struct Run {
    size_t offset;  // from the end of the header
    std::vector<uint8_t> bytes;
};

void check_wire(const CmMessage::Body& body, uint8_t attribute, size_t data_offset,
                std::initializer_list<Run> runs) {
    Mad expected{1, 7, 2, 3, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 0, attribute};
    for (const Run& run : runs) {
        std::copy(run.bytes.begin(), run.bytes.end(), &expected[24 + run.offset]);
    }
    std::fill(expected.begin() + 24 + data_offset, expected.end(), 0xdd);
    CmMessage message{0x0102030405060708, body};
    message.private_data.fill(0xdd);
    assert_memory_equal(encode(message, standard_class).data(), expected.data(), expected.size());

    const std::optional<CmMessage> decoded = decode(expected, standard_class);
    assert_true(decoded.has_value());
    assert_memory_equal(encode(*decoded, standard_class).data(), expected.data(), expected.size());
}

const Run both_ids{0, {0, 0, 0, 0xa1, 0, 0, 0, 0xb2}};
const Info three_bytes{3, {9, 8, 7}};
const WirePath wire_path{0x1112, 0x2122, {0x31}, {0x41}, 0xabcde, 0x25, 0x51, 0x61, 0x7, 1, 0x13};

}  // namespace

TEST(req_on_the_wire) {
    const Req req{
        {},        0xa1,    0x1122334455667788,  0x99, 0x0badf00d, 0x123456, 0x654321, 4, 5,      20,
        21,        15,      Transport::extended, 1,    1,          6,        5,        1, 0x8005, 3,
        wire_path, {0x7172}};
    check_wire(req, 0x10, 140,
               {{3, {0xa1}},
                {8, {0x11, 0x22, 0x33, 0x44, 0x55, 0x66, 0x77, 0x88}},
                {23, {0x99}},
                {28, {0x0b, 0xad, 0xf0, 0x0d, 0x12, 0x34, 0x56, 4, 0, 0, 0, 5}},
                {43, {0xa7, 0x65, 0x43, 0x21, 0xae, 0x80, 0x05, 0x35, 0xf9}},
                {52, {0x11, 0x12, 0x21, 0x22, 0x31}},
                {72, {0x41}},
                {88, {0xab, 0xcd, 0xe0, 0x25, 0x51, 0x61, 0x78, 0x98}},
                {96, {0x71, 0x72}}});
}

TEST(replies_on_the_wire) {
    check_wire(Mra{{}, 0xa1, 0xb2, Subject::other, 24}, 0x11, 10, {both_ids, {8, {0x80, 0xc0}}});
    check_wire(Rej{{}, 0xa1, 0xb2, Subject::rep, 0x011c, three_bytes}, 0x12, 84,
               {both_ids, {8, {0x40, 0x06, 0x01, 0x1c, 9, 8, 7}}});
    check_wire(Rep{{}, 0xa1, 0xb2, 0x0badf00d, 0x123456, 0x222222, 0x654321, 4, 5, 15, 2, 1, 5, 1, 0x99},
               0x13, 36,
               {both_ids,
                {8, {0x0b, 0xad, 0xf0, 0x0d, 0x12, 0x34, 0x56, 0, 0x22, 0x22, 0x22, 0, 0x65, 0x43, 0x21, 0}},
                {24, {4, 5, 0x7d, 0xb0}},
                {35, {0x99}}});
    check_wire(Rtu{{}, 0xa1, 0xb2}, 0x14, 8, {both_ids});
    check_wire(Dreq{{}, 0xa1, 0xb2, 0x123456}, 0x15, 12, {both_ids, {8, {0x12, 0x34, 0x56}}});
    check_wire(Drep{{}, 0xa1, 0xb2}, 0x16, 8, {both_ids});
}

TEST(sidr_and_alternate_paths_on_the_wire) {
    check_wire(SidrReq{{}, 0xa1, 0x8005, 0x99}, 0x17, 16, {{3, {0xa1, 0x80, 0x05}}, {15, {0x99}}});
    check_wire(SidrRep{{}, 0xa1, 4, 0x123456, 0x0badf00d, 0x99, three_bytes}, 0x18, 96,
               {{3, {0xa1, 4, 3}}, {8, {0x12, 0x34, 0x56}}, {19, {0x99, 0x0b, 0xad, 0xf0, 0x0d, 9, 8, 7}}});
    check_wire(Lap{{}, 0xa1, 0xb2, 0x123456, 31, wire_path}, 0x19, 64,
               {both_ids,
                {12, {0x12, 0x34, 0x56, 0xf8}},
                {20, {0x11, 0x12, 0x21, 0x22, 0x31}},
                {40, {0x41}},
                {56, {0xab, 0xcd, 0xe0, 0x51, 0x61, 0x25, 0x78, 0x98}}});
    check_wire(Apr{{}, 0xa1, 0xb2, 5, three_bytes}, 0x1a, 84, {both_ids, {8, {3, 5, 0, 0, 9, 8, 7}}});
}

TEST(malformed_mads_are_refused) {
    const Mad good = encode({0, Rej{}}, private_class);
    assert_true(decode(good, private_class).has_value());
    assert_false(decode(good, standard_class).has_value());
    assert_false(decode({good.data(), 255}, private_class).has_value());
    // Both versions, the method, the attribute, the subject, and the length of the ARI.
    const std::pair<size_t, uint8_t> faults[] = {{0, 2},     {2, 1},     {3, 0x81},
                                                 {17, 0x1b}, {32, 0xc0}, {33, 73 << 1}};
    for (const auto& [offset, value] : faults) {
        Mad bad = good;
        bad[offset] = value;
        assert_false(decode(bad, private_class).has_value());
    }
}
