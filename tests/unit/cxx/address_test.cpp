#include <hawser/hawser.hpp>

#include "libhawser/address/host_port.hpp"
#include "support/test.hpp"

using namespace hawser;

TEST(numeric_addresses_read_back_as_written) {
    for (const char* text : {"192.0.2.1:7471", "[2001:db8::1]:65535", "0.0.0.0:0", "[fe80::1%lo]:1"}) {
        assert_string_equal(Address::parse(text)->to_string().c_str(), text);
    }
    assert_true(Address::parse("2001:db8::1") == Address::parse("[2001:db8:0::1]:0"));
    assert_true(Address::parse("[::]:5")->is_wildcard());
    assert_false(Address::parse("example.org:1").has_value());
}

TEST(names_and_wildcards_are_split_from_their_port) {
    const detail::HostPort named = *detail::parse_target("node-1.example:80");
    assert_true(named.host == "node-1.example" && named.port == 80 && named.numeric.empty());
    assert_true(detail::parse_listen_address(":0")->host.empty());
    assert_true(detail::parse_listen_address("*:7")->host.empty());
}

TEST(bad_targets_are_refused_with_the_reason) {
    const std::string long_name = std::string(256, 'a') + ":1";
    const std::pair<std::string_view, const char*> cases[] = {
        {"", "is not an address"},
        {{"a\0b:1", 5}, "is not an address"},
        {"host", "has no port"},
        {"2001:db8::1:7471", "has no port"},
        {"host:", "no port from 0 to 65535"},
        {"host:65536", "no port from 0 to 65535"},
        {"host:-1", "no port from 0 to 65535"},
        {"host:80x", "no port from 0 to 65535"},
        {"[::1]80", "no port from 0 to 65535"},
        {"host:0", "has port 0"},
        {":1", "has no host"},
        {"[::1:1", "closing bracket"},
        {"[host]:1", "no valid IPv6"},
        {"[fe80::1%no-such]:1", "unknown interface"},
        {"10.1:1", "no valid IPv4"},
        {"010.0.0.1:1", "no valid IPv4"},
        {"a\x1b[2J:1", "\\x1b"},
        {long_name, "longer than 255"},
    };
    Loop loop;
    for (const auto& [text, words] : cases) {
        const Error error = connect(loop, text, forever).wait().error();
        assert_true(error == std::errc::invalid_argument && error.step() == Step::parse_address);
        assert_contains(error.message(), words);
    }
}

TEST(options_out_of_range_are_refused_by_name) {
    Loop loop;
    const auto refusal = [&](const Options& options) {
        return connect(loop, "192.0.2.1:1", forever, options).wait().error().message();
    };
    assert_contains(refusal(Options{}.tos(256)), "tos is 256, and must be from 0 to 255");
    assert_contains(refusal(Options{}.retry_count(8)), "retry_count is 8");
    assert_contains(refusal(Options{}.send_depth(0)), "send_depth is 0");
    assert_contains(refusal(Options{}.source("a-name")), "must be a numeric address");
}

TEST(bytes_view_text_and_arrays) {
    const uint32_t numbers[3] = {};
    assert_int_equal(Bytes{numbers}.size(), 12);
    assert_int_equal(Bytes{"abc"}.size(), 3);
    assert_int_equal(Bytes{std::string{"abcd"}}.size(), 4);
    assert_int_equal(Bytes::of(uint16_t{1}).size(), 2);
    assert_string_equal((Bytes{"a\n\0b", 4}).printable().c_str(), "a\\x0a");
}
