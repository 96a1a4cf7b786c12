#include <hawser/mesh.hpp>

#include "support/test.hpp"

using namespace hawser;
using namespace std::string_literals;

namespace {

std::string as_utf16(std::string_view text, bool big_endian) {
    std::string wide = big_endian ? "\xfe\xff" : "\xff\xfe";
    for (const char c : text) {
        wide += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
    }
    return wide;
}

}  // namespace

TEST(a_node_file_reads_the_same_however_it_was_saved) {
    const NodeList expected{"192.0.2.1:7000", "[2001:db8::1]:7000", "db-3:7001"};
    const std::string windows = "192.0.2.1:7000\r\n[2001:db8::1]:7000\r\ndb-3:7001\r\n";
    const std::string texts[] = {
        "192.0.2.1:7000\n[2001:db8::1]:7000\ndb-3:7001",
        windows,
        "\xef\xbb\xbf" + windows,
        ("\xef\xbb\xbf# caf\xc3\xa9\n\n192.0.2.1:7000#a:1\n \t\n  # b\n[2001:db8::1]:7000 # "
         "c\n\ndb-3:7001\n\n#"),
        "192.0.2.1:7000\r[2001:db8::1]:7000\rdb-3:7001\r",
        " \t192.0.2.1 : 7000\xc2\xa0\n\xef\xbb\xbf[2001:DB8:0::1]:\t7000 \nDB-3:07001\t\n",
    };
    for (const std::string& text : texts) {
        assert_true(parse_nodes(text).value() == expected);
    }
}

TEST(a_bad_line_is_named) {
    std::string many;
    for (int port = 1; port <= 1025; ++port) {
        many += "a:" + std::to_string(port) + "\n";
    }
    const std::pair<std::string, const char*> cases[] = {
        {"# nodes\r\n\r\na:1\r\nb\r\n", "line 4: \"b\" has no port"},
        {"a:1\n\n\rb:65536", "line 4: \"b:65536\" has no port from 0 to 65535"},
        {"a:0", "line 1: \"a:0\" has port 0"},
        {"a:1 b:2", "line 1: "},
        {"a:1\na 2", "line 2: "},
        {"192.0.2:1", "line 1: \"192.0.2:1\" has no valid IPv4 address"},
        {"2001:db8::1:7000", "line 1: "},
        {"0.0.0.0:1", "line 1: 0.0.0.0:1 is a wildcard"},
        {"\na:1\nb:1\nA:1", "line 4: a:1 repeats line 2"},
        {"a:1\n\x1b[2J:1", "line 2: \"\\x1b[2J:1\""},
        {"a:1\nb\0:1"s, "line 2: "},
        {as_utf16("a:1\r\n", false), "line 1: the file is UTF-16, not UTF-8"},
        {as_utf16("a:1\r\n", true), "convert it with `iconv -f UTF-16 -t UTF-8 OLD > NEW`"},
        {as_utf16("a:1", true).substr(2), "iconv -f UTF-16BE"},
        {"a:1\r\n# caf\xe9\n", "line 2: this line is not UTF-8 text"},
        {"# none\n", "there are no nodes"},
        {"", "there are no nodes"},
        {many, "line 1025: a mesh has at most 1024 nodes"},
    };
    for (const auto& [text, words] : cases) {
        const Error error = parse_nodes(text).error();
        assert_true(error == std::errc::invalid_argument);
        assert_contains(error.message(), words);
    }
}

TEST(a_bad_file_is_named) {
    assert_contains(read_nodes("/no/such").error().message(), "/no/such: No such file");
    assert_true(read_nodes("/").error() == std::errc::is_a_directory);
    assert_contains(read_nodes("/dev/zero").error().message(), "/dev/zero: a list of nodes is at most 1 MiB");
}

TEST(join_refuses_bad_lists_and_options) {
    Loop loop;
    const auto refusal = [&](const NodeList& nodes, NodeId self, const MeshOptions& options = {}) {
        const Error error = Mesh::join(loop, nodes, self, forever, options).wait().error();
        assert_true(error == std::errc::invalid_argument);
        return error.message();
    };
    assert_contains(refusal({}, 0), "there are no nodes");
    assert_contains(refusal({"192.0.2.1:1", "b"}, 0), "node 1: \"b\" has no port");
    assert_contains(refusal({"192.0.2.1:1"}, 1), "there is no node 1");
    assert_contains(refusal({"192.0.2.1:1"}, 0, MeshOptions{}.queue_size(0)), "queue_size");
    assert_contains(refusal({"192.0.2.1:1"}, 0, MeshOptions{}.redial_interval({})), "redial_interval");
    assert_contains(refusal({"192.0.2.1:1"}, 0, MeshOptions{}.link(LinkOptions{}.max_message(SIZE_MAX))),
                    "max_message");
    assert_true(Mesh{}.post(0, "").error() == std::errc::not_connected);
    assert_true(Mesh{}.receive(forever).wait().error() == std::errc::not_connected);
}
