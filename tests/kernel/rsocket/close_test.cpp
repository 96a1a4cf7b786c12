// How connections end, on TCP and on rsockets.
#include <csignal>

#include "sockets.hpp"

using namespace hawser::test;

TEST_BOTH(half_close_leaves_the_other_direction) {
    const Pair pair = s.pair();
    s.put(pair.client, "question");
    assert_errno(s.shutdown(pair.client, 7), EINVAL);
    assert_ok(s.shutdown(pair.client, SHUT_WR));
    assert_errno(s.write(pair.client, "x", 1), EPIPE);
    assert_bytes(s.take_rest(pair.server), "question");
    assert_int_equal(s.events(pair.server), POLLIN | POLLOUT | POLLRDHUP);
    assert_int_equal(s.events(pair.client), POLLOUT);

    const std::jthread writer{[&] {
        s.put(pair.server, pattern(500000));
        assert_ok(s.shutdown(pair.server, SHUT_WR));
    }};
    assert_bytes(s.take_rest(pair.client), pattern(500000));
    assert_int_equal(s.events(pair.client), POLLIN | POLLOUT | POLLRDHUP | POLLHUP);
}

TEST_BOTH(shutdown_wakes_blocked_calls) {
    const Pair pair = s.pair();
    {
        const Blocked reader{[&] { assert_bytes(s.take(pair.client, 1), ""); }};
        assert_ok(s.shutdown(pair.client, SHUT_RD));
    }
    assert_true(s.fill(pair.client) > 0);
    const Blocked writer{[&] {
        while (s.write(pair.client, pattern(100000).data(), 100000) > 0) {
        }
        assert_int_equal(errno, EPIPE);
    }};
    assert_ok(s.shutdown(pair.client, SHUT_WR));
}

TEST_BOTH(one_send_succeeds_after_the_peer_has_closed) {
    const Pair pair = s.pair();
    assert_ok(s.close(pair.server));
    assert_bytes(s.take_rest(pair.client), "");
    assert_int_equal(s.events(pair.client), POLLIN | POLLOUT | POLLRDHUP);
    s.put(pair.client, "x");
    assert_int_equal(s.await(pair.client, 0), POLLERR | POLLHUP);
    assert_errno(s.write(pair.client, "x", 1), EPIPE);
    assert_errno(s.write(pair.client, "x", 1), EPIPE);
    assert_bytes(s.take_rest(pair.client), "");
}

TEST_BOTH(close_is_quick_and_delivers_to_a_peer_that_reads_later) {
    const Pair pair = s.pair();
    const size_t sent = s.fill(pair.client);
    const Stopwatch watch;
    assert_ok(s.shutdown(pair.client, SHUT_WR));
    assert_ok(s.close(pair.client));
    assert_in_range(watch.milliseconds(), 0, 3000);
    assert_bytes(s.take_rest(pair.server), pattern(sent));
}

TEST_BOTH(linger_is_bounded) {
    const Pair pair = s.pair();
    const size_t sent = s.fill(pair.client);
    s.set(pair.client, SOL_SOCKET, SO_LINGER, linger{1, 1});
    const Stopwatch watch;
    assert_ok(s.close(pair.client));
    assert_in_range(watch.milliseconds(), 0, 4000);
    assert_bytes(s.take_rest(pair.server), pattern(sent));
}

TEST_BOTH(zero_linger_resets) {
    const Pair pair = s.pair();
    s.set(pair.client, SOL_SOCKET, SO_LINGER, linger{1, 0});
    assert_ok(s.close(pair.client));
    assert_int_equal(s.await(pair.server, POLLIN), POLLIN | POLLERR | POLLHUP);
    char byte = 0;
    assert_errno(s.read(pair.server, &byte, 1), ECONNRESET);
    assert_int_equal(s.read(pair.server, &byte, 1), 0);
    assert_errno(s.write(pair.server, &byte, 1), EPIPE);
}

TEST_BOTH(closing_with_unread_data_resets) {
    const Pair pair = s.pair();
    s.put(pair.server, "unread");
    assert_int_equal(s.await(pair.client, POLLIN), POLLIN);
    assert_ok(s.close(pair.client));
    char byte = 0;
    assert_errno(s.read(pair.server, &byte, 1), ECONNRESET);
}

// The child corks its socket, so that its last bytes are still held back when it ends.
static void check_last_bytes(const Sockets& s, void (*end)(const Sockets&, int fd)) {
    const Listener door = s.listener();
    const std::string all = pattern(20000);
    Child child{[&] {
        const int fd = s.connected(door.address);
        s.set(fd, IPPROTO_TCP, TCP_CORK, 1);
        for (size_t at = 0; at < all.size(); at += 20) {
            s.put(fd, std::string_view{all}.substr(at, 20));
        }
        end(s, fd);
    }};
    child.join();
    assert_bytes(s.take_rest(s.accepted(door)), all);
}

TEST_BOTH(exit_delivers_what_was_sent) {
    check_last_bytes(s, [](const Sockets&, int) { exit(0); });
}

TEST_BOTH(close_delivers_before_the_process_vanishes) {
    check_last_bytes(s, [](const Sockets& calls, int fd) { _exit(calls.close(fd)); });
}

TEST_BOTH(sends_that_returned_outlive_a_killed_sender) {
    const Listener door = s.listener();
    const std::string all = pattern(800);
    const Child child{[&] {
        const int fd = s.connected(door.address);
        assert_bytes(s.take(fd, 1), "x");
        for (size_t at = 0; at < all.size(); at += 40) {
            s.put(fd, std::string_view{all}.substr(at, 40));
        }
        raise(SIGKILL);
    }};
    const int fd = s.accepted(door);
    s.put(fd, "x");
    assert_bytes(s.take(fd, all.size()), all);
}

TEST_BOTH(a_killed_peer_ends_every_wait) {
    const Listener door = s.listener();
    Child child{[&] {
        for (int i = 0; i < 4; ++i) {
            static_cast<void>(s.connected(door.address));
        }
        pause();
    }};
    const int fds[] = {s.accepted(door), s.accepted(door), s.accepted(door), s.accepted(door)};
    const int set = s.epoll_create(0);
    epoll_event event{.events = EPOLLRDHUP};
    assert_ok(s.epoll_ctl(set, EPOLL_CTL_ADD, fds[3], &event));
    assert_true(s.fill(fds[1]) > 0);

    const Blocked reader{[&] {
        char byte = 0;
        const ssize_t got = s.read(fds[0], &byte, 1);
        assert_true(got == 0 || (got < 0 && errno == ECONNRESET));
        assert_int_equal(s.read(fds[0], &byte, 1), 0);
    }};
    const Blocked writer{[&] {
        while (s.write(fds[1], pattern(100000).data(), 100000) > 0) {
        }
        assert_int_equal(errno, ECONNRESET);
    }};
    const Blocked poller{[&] { assert_true(s.await(fds[2], POLLIN) & POLLIN); }};
    const Blocked waiter{[&] { assert_int_equal(s.epoll_wait(set, &event, 1, 20000), 1); }};
    child.kill();
}

TEST_BOTH(a_stopped_peer_holds_up_nobody) {
    const Listener door = s.listener();
    const Baton connected;
    Child child{[&] {
        const int fd = s.connected(door.address);
        connected.post();
        const std::string got = s.take_rest(fd);
        assert_true(got.size() >= 60000 && got == pattern(got.size()));
    }};
    const int fd = s.accepted(door);
    connected.wait();
    child.signal(SIGSTOP);
    assert_true(s.fill(fd) > 0);
    const Stopwatch watch;
    assert_ok(s.close(fd));
    assert_in_range(watch.milliseconds(), 0, 3000);
    child.signal(SIGCONT);
    child.join();
}
