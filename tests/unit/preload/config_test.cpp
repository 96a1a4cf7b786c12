#include "preload/config.hpp"

#include <infiniband/ib.h>
#include <netinet/in.h>

#include "support/test.hpp"

namespace hawser::preload {

TEST(a_file_that_cannot_be_understood_selects_no_program) {
    for (const Config& config : {Config::parse("nginx inet\n"), Config::parse("nginx,*,*,*"),
                                 Config::parse({"\xff\xfen\0 \0*\0", 8}), Config::unreadable()}) {
        assert_false(config.selects("nginx", AF_INET, SOCK_STREAM, 0));
        assert_false(config.selects("any", AF_INET, SOCK_STREAM, 0));
    }
}

TEST(a_file_with_nothing_but_comments_selects_every_stream) {
    for (const char* text : {"", "# a comment\n\n"}) {
        const Config config = Config::parse(text);
        assert_true(config.selects("any", AF_INET, SOCK_STREAM, 0));
        assert_true(config.selects("any", AF_INET6, SOCK_STREAM, IPPROTO_TCP));
        assert_true(config.selects("any", AF_IB, SOCK_STREAM, 0));
        assert_false(config.selects("any", AF_INET, SOCK_STREAM, IPPROTO_SCTP));
        assert_false(config.selects("any", AF_INET, SOCK_DGRAM, 0));
        assert_false(config.selects("any", AF_INET, SOCK_RAW, 0));
        assert_false(config.selects("any", AF_UNIX, SOCK_STREAM, 0));
    }
}

TEST(a_rule_matches_a_prefix_of_the_name_and_every_field) {
    const Config config = Config::parse("redis PF_INET6 Sock_Stream ipproto_tcp\n");
    assert_true(config.selects("redis-server", AF_INET6, SOCK_STREAM, 0));
    assert_false(config.selects("redi", AF_INET6, SOCK_STREAM, 0));
    assert_false(config.selects("Redis", AF_INET6, SOCK_STREAM, 0));
    assert_false(config.selects("redis", AF_INET, SOCK_STREAM, 0));
}

TEST(datagrams_need_a_rule_that_names_them) {
    assert_false(Config::parse("* * * *").selects("any", AF_INET, SOCK_DGRAM, 0));
    assert_true(Config::parse("* * dgram *").selects("any", AF_INET, SOCK_DGRAM, 0));
    assert_true(Config::parse("* * * udp").selects("any", AF_INET, SOCK_DGRAM, 0));
    assert_false(Config::parse("* * * udp").selects("any", AF_INET, SOCK_STREAM, 0));
}

TEST(files_from_other_editors_mean_the_same) {
    for (const char* text :
         {"\xef\xbb\xbf"
          "a inet * *\r\nb ib * *\r\n",
          "a inet * *\rb ib * *", "  a\tinet  *\xc2\xa0* # why\n\n\t# indented\nb ib * * \n"}) {
        const Config config = Config::parse(text);
        assert_int_equal(config.complaints().size(), 0);
        assert_int_equal(config.rules().size(), 2);
        assert_true(config.selects("a", AF_INET, SOCK_STREAM, 0));
    }
}

TEST(bad_lines_are_skipped_and_named) {
    const Config config = Config::parse("a inet *\r\nb unix * *\nc * raw\x1b *\nd * * sctp\ne * * *\n");
    assert_int_equal(config.rules().size(), 1);
    assert_int_equal(config.complaints().size(), 4);
    assert_contains(config.complaints()[0].why, "four words");
    assert_contains(config.complaints()[1].why, "\"unix\"");
    assert_contains(config.complaints()[2].why, "raw\\x1b");
    assert_int_equal(config.complaints()[3].line, 4);
    assert_contains(Config::parse({"a\0 \0", 4}).complaints().at(0).why, "iconv -f UTF-16");
    assert_int_equal(Config::parse("a * * *\n# caf\xe9").complaints().at(0).line, 2);
}

}  // namespace hawser::preload
