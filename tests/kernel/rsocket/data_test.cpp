// Sending and receiving, on TCP and on rsockets.
#include <array>
#include <random>

#include "sockets.hpp"

using namespace hawser::test;

TEST_BOTH(random_pieces_arrive_in_order_both_ways) {
    const Pair pair = s.pair();
    const std::string all = pattern(700001);
    const auto write_all = [&](int fd) {
        std::mt19937 random{static_cast<unsigned>(fd)};
        for (size_t at = 0; at < all.size();) {
            const size_t size = 1 + random() % (random() % 8 == 0 ? 90000 : 300);
            s.put(fd, std::string_view{all}.substr(at, size));
            at += size;
        }
        assert_ok(s.shutdown(fd, SHUT_WR));
    };
    const std::jthread one{write_all, pair.client};
    const std::jthread other{write_all, pair.server};
    const std::jthread reader{[&] { assert_bytes(s.take_rest(pair.client), all); }};
    assert_bytes(s.take_rest(pair.server), all);
}

TEST_BOTH(vectors_use_every_piece) {
    const Pair pair = s.pair();
    std::string text = "onetwothree";
    const std::array out{iovec{&text[0], 3}, iovec{nullptr, 0}, iovec{&text[3], 8}};
    assert_int_equal(s.writev(pair.client, out.data(), out.size()), 11);
    std::string got(11, '.');
    std::array in{iovec{&got[6], 5}, iovec{nullptr, 0}, iovec{&got[0], 6}};
    assert_int_equal(s.readv(pair.server, in.data(), in.size()), 11);
    assert_bytes(got, "othreeonetw");

    const msghdr sent{.msg_iov = const_cast<iovec*>(out.data()), .msg_iovlen = out.size()};
    assert_int_equal(s.sendmsg(pair.client, &sent, 0), 11);
    sockaddr_storage from{};
    std::array<char, 64> control{};
    msghdr message{&from, sizeof from, in.data(), in.size(), control.data(), control.size(), MSG_PEEK};
    assert_int_equal(s.recvmsg(pair.server, &message, MSG_PEEK | MSG_WAITALL), 11);
    assert_int_equal(message.msg_namelen + message.msg_controllen + message.msg_flags, 0);
    assert_int_equal(s.recvmsg(pair.server, &message, 0), 11);
    assert_errno(s.recvmsg(pair.server, &message, MSG_DONTWAIT), EAGAIN);
    assert_errno(s.readv(pair.server, in.data(), -1), EINVAL);
}

TEST_BOTH(a_second_peek_shows_newer_bytes) {
    const Pair pair = s.pair();
    s.put(pair.client, "abc");
    assert_bytes(s.take(pair.server, 10, MSG_PEEK), "abc");
    s.put(pair.client, "def");
    assert_true(eventually([&] { return s.take(pair.server, 10, MSG_PEEK) == "abcdef"; }));
    assert_int_equal(s.recv(pair.server, std::string(2, 0).data(), 2, MSG_TRUNC), 2);
    assert_bytes(s.take(pair.server, 10, 0), "cdef");
}

TEST_BOTH(waitall_waits_for_all_or_the_end) {
    const Pair pair = s.pair();
    const Blocked reader{[&] {
        assert_bytes(s.take(pair.server, 400000), pattern(400000));
        assert_bytes(s.take(pair.server, 100), "tail");
    }};
    s.put(pair.client, pattern(400000) + "tail");
    assert_ok(s.shutdown(pair.client, SHUT_WR));
}

TEST_BOTH(the_end_stops_a_peek_that_waits_for_all) {
    const Pair pair = s.pair();
    s.put(pair.client, "part");
    const Blocked reader{[&] { assert_bytes(s.take(pair.server, 100, MSG_PEEK | MSG_WAITALL), "part"); }};
    assert_int_equal(s.await(pair.client, POLLIN, 100), 0);  // a long sleep differs from a short one
    assert_ok(s.shutdown(pair.client, SHUT_WR));
}

TEST_BOTH(empty_transfers_do_nothing) {
    const Pair pair = s.pair();
    char byte = 0;
    assert_int_equal(s.send(pair.client, &byte, 0, 0), 0);
    assert_int_equal(s.read(pair.server, &byte, 0), 0);
    assert_int_equal(s.await(pair.server, POLLIN, 50), 0);
}

TEST_BOTH(many_small_sends_need_no_reader) {
    const Pair pair = s.pair();
    const std::string all = pattern(3000);
    s.set(pair.client, IPPROTO_TCP, TCP_NODELAY, 1);
    for (const char& byte : all) {
        s.put(pair.client, {&byte, 1});
    }
    assert_bytes(s.take(pair.server, all.size()), all);
}

TEST_BOTH(a_full_socket_is_writable_again_once_read) {
    const Pair pair = s.pair();
    const size_t sent = s.fill(pair.client);
    assert_int_equal(s.events(pair.client), 0);
    assert_bytes(s.take(pair.server, sent), pattern(sent));
    assert_int_equal(s.await(pair.client, POLLOUT), POLLOUT);
}

TEST_BOTH(time_outs_end_waits) {
    const Pair pair = s.pair();
    const timeval brief{0, 200000};
    s.set(pair.client, SOL_SOCKET, SO_RCVTIMEO, brief);
    s.set(pair.client, SOL_SOCKET, SO_SNDTIMEO, brief);
    timeval stored{};
    socklen_t length = sizeof stored;
    assert_ok(s.getsockopt(pair.client, SOL_SOCKET, SO_SNDTIMEO, &stored, &length));
    assert_int_equal(stored.tv_usec, brief.tv_usec);
    const timeval invalid{0, 1000000};
    assert_errno(s.setsockopt(pair.client, SOL_SOCKET, SO_RCVTIMEO, &invalid, sizeof invalid), EDOM);

    char byte = 0;
    const Stopwatch watch;
    assert_errno(s.read(pair.client, &byte, 1), EAGAIN);
    assert_in_range(watch.milliseconds(), 190, 5000);
    s.put(pair.server, "part");
    assert_bytes(s.take(pair.client, 10), "part");

    s.set(pair.client, SOL_SOCKET, SO_SNDBUF, 65536);
    const std::string much(4 << 20, 'x');
    assert_in_range(s.write(pair.client, much.data(), much.size()), 1, much.size() - 1);
    assert_true(eventually([&] { return s.write(pair.client, much.data(), much.size()) < 0; }));
    assert_errno(s.write(pair.client, much.data(), much.size()), EAGAIN);
}

TEST_BOTH(a_user_time_out_spares_a_peer_that_answers) {
    const Pair pair = s.pair();
    s.set(pair.client, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000);
    assert_int_equal(s.get(pair.client, IPPROTO_TCP, TCP_USER_TIMEOUT), 1000);
    s.put(pair.client, "unread");
    assert_int_equal(s.await(pair.client, POLLIN, 1300), 0);
}

TEST_BOTH(low_water_mark_delays_readability) {
    const Pair pair = s.pair();
    s.set(pair.server, SOL_SOCKET, SO_RCVLOWAT, 4);
    s.put(pair.client, "ab");
    assert_int_equal(s.await(pair.server, POLLIN, 100), 0);
    s.put(pair.client, "cd");
    assert_int_equal(s.await(pair.server, POLLIN), POLLIN);
}

TEST_BOTH(threads_share_one_socket) {
    const Pair pair = s.pair();
    std::array<std::jthread, 3> writers;
    for (std::jthread& writer : writers) {
        writer = std::jthread{[&] {
            for (int i = 0; i < 300; ++i) {
                s.put(pair.client, std::string(1000, 'x'));
            }
        }};
    }
    std::string second;
    std::jthread reader{[&] { second = s.take_rest(pair.server); }};
    const std::jthread ender{[&] {
        writers = {};
        assert_ok(s.shutdown(pair.client, SHUT_WR));
    }};
    const std::string first = s.take_rest(pair.server);
    reader.join();
    assert_bytes(first + second, std::string(900000, 'x'));
}

TEST_BOTH(options_and_flags_read_back) {
    const int fd = s.stream(SOCK_NONBLOCK | SOCK_CLOEXEC);
    assert_int_equal(s.fcntl(fd, F_GETFL), O_RDWR | O_NONBLOCK);
    assert_int_equal(s.fcntl(fd, F_GETFD), FD_CLOEXEC);
    assert_ok(s.fcntl(fd, F_SETFL, 0));
    assert_ok(s.fcntl(fd, F_SETFD, 0));
    assert_int_equal(s.fcntl(fd, F_GETFL) + s.fcntl(fd, F_GETFD), O_RDWR);

    for (const auto& [level, name] : {std::pair<int, int>{SOL_SOCKET, SO_REUSEADDR},
                                      {SOL_SOCKET, SO_KEEPALIVE},
                                      {SOL_SOCKET, SO_OOBINLINE},
                                      {IPPROTO_TCP, TCP_NODELAY}}) {
        assert_int_equal(s.get(fd, level, name), 0);
        s.set(fd, level, name, 5);
        assert_int_equal(s.get(fd, level, name), 1);
    }
    for (const auto& [level, name] : {std::pair<int, int>{IPPROTO_IP, IP_TOS},
                                      {IPPROTO_TCP, TCP_KEEPIDLE},
                                      {IPPROTO_TCP, TCP_KEEPINTVL},
                                      {IPPROTO_TCP, TCP_KEEPCNT}}) {
        s.set(fd, level, name, 32);
        assert_int_equal(s.get(fd, level, name), 32);
    }
    s.set(fd, SOL_SOCKET, SO_RCVBUF, 20000);
    assert_int_equal(s.get(fd, SOL_SOCKET, SO_RCVBUF), 40000);
    assert_int_equal(s.get(fd, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
    assert_int_equal(s.get(fd, SOL_SOCKET, SO_DOMAIN), AF_INET);
    assert_int_equal(s.get(fd, SOL_SOCKET, SO_LINGER), 0);
    assert_int_equal(s.get(fd, SOL_SOCKET, SO_ERROR), 0);

    const int zero = 0;
    assert_errno(s.setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &zero, sizeof zero), EINVAL);
    assert_errno(s.setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &zero, 1), EINVAL);
    assert_errno(s.setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, nullptr, sizeof zero), EFAULT);
    assert_errno(s.setsockopt(fd, SOL_SOCKET, 9999, &zero, sizeof zero), ENOPROTOOPT);
}

TEST_BOTH(held_bytes_leave_by_themselves_after_a_while) {
    const Pair pair = s.pair();
    const Stopwatch watch;
    assert_int_equal(s.send(pair.client, "more", 4, MSG_MORE), 4);
    assert_bytes(s.take(pair.server, 4), "more");
    assert_in_range(watch.milliseconds(), 150, 20000);
    s.set(pair.server, IPPROTO_TCP, TCP_CORK, 1);
    s.put(pair.server, "cork");
    assert_bytes(s.take(pair.client, 4), "cork");
    assert_in_range(watch.milliseconds(), 300, 20000);
}
