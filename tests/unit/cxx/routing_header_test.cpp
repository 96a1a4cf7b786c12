// The headers that cards deliver, of which Soft-RoCE shows only some.
#include "libhawser/datagram/routing_header.hpp"

#include <arpa/inet.h>

#include <cstring>

#include "support/test.hpp"

namespace {

ibv_grh ipv6_layout(const char* source, const char* destination) {
    ibv_grh header{.version_tclass_flow = htonl(6U << 28)};
    assert_int_equal(inet_pton(AF_INET6, source, header.sgid.raw), 1);
    assert_int_equal(inet_pton(AF_INET6, destination, header.dgid.raw), 1);
    return header;
}

void expect_sender(const ibv_grh& header, const char* host) {
    assert_string_equal(hawser::detail::roce_sender(header).host().c_str(), host);
}

}  // namespace

TEST(roce_v1_gives_an_ipv4_sender_as_a_mapped_address) {
    expect_sender(ipv6_layout("::ffff:192.0.2.7", "::ffff:192.0.2.1"), "192.0.2.7");
    expect_sender(ipv6_layout("::ffff:69.0.2.7", "ff0e::ffff:239.1.2.3"), "69.0.2.7");
}

TEST(an_ipv6_sender_is_not_taken_for_an_ipv4_header) {
    expect_sender(ipv6_layout("2001:db8::4500:1", "2001:db8::1"), "2001:db8::4500:1");
}

TEST(an_ipv4_header_is_found_whatever_lies_before_it) {
    const uint8_t ipv4[] = {0x45, 0, 0, 60, 0, 0, 0x40, 0, 64, 17, 0xb6, 0xa8, 192, 0, 2, 7, 192, 0, 2, 1};
    for (ibv_grh header : {ibv_grh{}, ipv6_layout("2001:db8::2", "2001:db8::1")}) {
        std::memcpy(reinterpret_cast<char*>(&header) + sizeof header - sizeof ipv4, ipv4, sizeof ipv4);
        expect_sender(header, "192.0.2.7");
    }
}
