// poll, select and epoll, on TCP and on rsockets.
#include <array>
#include <atomic>
#include <set>

#include "sockets.hpp"

using namespace hawser::test;

namespace {

struct Epoll {
    explicit Epoll(const Sockets& calls) : s(calls), fd(s.epoll_create(O_CLOEXEC)) { assert_ok(fd); }

    [[nodiscard]] int control(int operation, int member, uint32_t events) const {
        epoll_event event{events, {.fd = member}};
        return s.epoll_ctl(fd, operation, member, &event);
    }

    // The events of the one member that is ready, or 0.
    [[nodiscard]] uint32_t wait(int member, int timeout_ms = 20000) const {
        std::array<epoll_event, 4> events{};
        const int count = s.epoll_wait(fd, events.data(), events.size(), timeout_ms);
        assert_true(count == 0 || (count == 1 && events[0].data.fd == member));
        return count == 0 ? 0 : events[0].events;
    }

    const Sockets& s;
    const int fd;
};

}  // namespace

TEST_BOTH(poll_mixes_descriptors) {
    const Pair pair = s.pair();
    std::array<int, 2> tube{};
    assert_ok(pipe(tube.data()));
    std::array fds{pollfd{pair.server, POLLIN}, pollfd{-1, POLLIN, 7}, pollfd{tube[0], POLLIN},
                   pollfd{900, POLLIN}};
    assert_int_equal(s.poll(fds.data(), 3, 0), 0);
    assert_int_equal(fds[1].revents, 0);
    assert_int_equal(s.poll(fds.data(), 4, 5000), 1);
    assert_int_equal(fds[3].revents, POLLNVAL);
    {
        const Blocked poller{[&] { assert_int_equal(s.poll(fds.data(), 3, -1), 1); }};
        close(tube[1]);
    }
    assert_int_equal(fds[2].revents, POLLHUP);
    s.put(pair.client, "x");
    assert_true(eventually([&] { return s.poll(fds.data(), 3, -1) == 2; }));
    assert_int_equal(fds[0].revents, POLLIN);
}

TEST_BOTH(other_traffic_does_not_end_a_poll) {
    const Pair quiet = s.pair();
    const Pair busy = s.pair();
    std::atomic<bool> done = false;
    const std::jthread traffic{[&] {
        while (!done) {
            s.put(busy.client, "x");
            s.put(quiet.server, pattern(5000));
            assert_int_equal(s.await(busy.server, POLLIN), POLLIN);
            assert_int_equal(s.take(busy.server, 1).size() + s.take(quiet.client, 5000).size(), 5001);
        }
    }};
    const Stopwatch watch;
    assert_int_equal(s.await(quiet.server, POLLIN, 400), 0);
    assert_in_range(watch.milliseconds(), 399, 5000);
    done = true;
}

TEST_BOTH(every_poller_wakes) {
    const Pair pair = s.pair();
    const auto wait = [&] { assert_int_equal(s.await(pair.server, POLLIN), POLLIN); };
    const Blocked first{wait};
    const Blocked second{wait};
    const Blocked peeker{[&] { assert_bytes(s.take(pair.server, 1, MSG_PEEK), "x"); }};
    s.put(pair.client, "x");
}

TEST_BOTH(select_counts_bits) {
    const Pair pair = s.pair();
    std::array<int, 2> tube{};
    assert_ok(pipe(tube.data()));
    assert_ok(dup2(tube[0], 0));
    close(tube[1]);
    s.put(pair.client, "x");
    assert_int_equal(s.await(pair.server, POLLIN), POLLIN);
    fd_set in{}, out{}, odd{};
    for (fd_set* set : {&in, &out, &odd}) {
        FD_SET(pair.server, set);
    }
    FD_SET(pair.client, &in);
    FD_SET(0, &in);
    assert_int_equal(s.select(FD_SETSIZE, &in, &out, &odd, nullptr), 3);
    assert_true(FD_ISSET(0, &in) && FD_ISSET(pair.server, &in) && FD_ISSET(pair.server, &out));
    assert_false(FD_ISSET(pair.client, &in) || FD_ISSET(pair.server, &odd));

    FD_SET(0, &odd);
    FD_SET(pair.client, &odd);
    timeval brief{0, 100000};
    const Stopwatch watch;
    assert_int_equal(s.select(FD_SETSIZE, nullptr, nullptr, &odd, &brief), 0);
    assert_in_range(watch.milliseconds(), 99, 5000);
    FD_SET(40, &in);
    assert_errno(s.select(FD_SETSIZE, &in, nullptr, nullptr, nullptr), EBADF);
}

TEST_BOTH(epoll_errors) {
    const Epoll set{s};
    const int fd = s.stream();
    epoll_event event{};
    assert_errno(s.epoll_create(1), EINVAL);
    assert_errno(set.control(EPOLL_CTL_MOD, fd, EPOLLIN), ENOENT);
    assert_errno(set.control(EPOLL_CTL_DEL, fd, 0), ENOENT);
    assert_ok(set.control(EPOLL_CTL_ADD, fd, EPOLLIN));
    assert_errno(set.control(EPOLL_CTL_ADD, fd, EPOLLIN), EEXIST);
    assert_errno(set.control(99, fd, EPOLLIN), EINVAL);
    assert_errno(set.control(EPOLL_CTL_ADD, -1, EPOLLIN), EBADF);
    assert_errno(set.control(EPOLL_CTL_ADD, set.fd, EPOLLIN), EINVAL);
    assert_errno(s.epoll_ctl(set.fd, EPOLL_CTL_MOD, fd, nullptr), EFAULT);
    assert_errno(s.epoll_ctl(900, EPOLL_CTL_ADD, fd, &event), EBADF);
    assert_errno(s.epoll_ctl(s.stream(), EPOLL_CTL_ADD, fd, &event), EINVAL);
    assert_errno(s.epoll_wait(set.fd, &event, 0, 0), EINVAL);
    assert_errno(s.epoll_wait(900, &event, 1, 0), EBADF);
    assert_ok(s.close(set.fd));
}

TEST_BOTH(epoll_level_triggered) {
    const Pair pair = s.pair();
    const Epoll set{s};
    assert_ok(set.control(EPOLL_CTL_ADD, pair.server, EPOLLIN | EPOLLRDHUP));
    assert_int_equal(set.wait(pair.server, 20), 0);
    s.put(pair.client, "x");
    assert_int_equal(set.wait(pair.server), EPOLLIN);
    assert_int_equal(set.wait(pair.server, 0), EPOLLIN);
    assert_bytes(s.take(pair.server, 1), "x");
    assert_int_equal(set.wait(pair.server, 0), 0);
    assert_ok(s.shutdown(pair.client, SHUT_WR));
    assert_int_equal(set.wait(pair.server), EPOLLIN | EPOLLRDHUP);
    assert_ok(set.control(EPOLL_CTL_DEL, pair.server, 0));
    assert_int_equal(set.wait(pair.server, 0), 0);
    assert_ok(set.control(EPOLL_CTL_ADD, pair.server, EPOLLOUT));
    assert_int_equal(set.wait(pair.server, 0), EPOLLOUT);
    assert_ok(s.close(pair.server));
    assert_int_equal(set.wait(pair.server, 0), 0);
}

TEST_BOTH(epoll_edge_triggered) {
    const Pair pair = s.pair();
    const Epoll set{s};
    assert_ok(set.control(EPOLL_CTL_ADD, pair.server, EPOLLIN | EPOLLOUT | EPOLLET));
    assert_int_equal(set.wait(pair.server), EPOLLOUT);
    for (int i = 0; i < 2; ++i) {
        assert_int_equal(set.wait(pair.server, 50), 0);
        s.put(pair.client, "x");
        assert_int_equal(set.wait(pair.server), EPOLLIN | EPOLLOUT);
    }
    assert_bytes(s.take(pair.server, 2), "xx");
    const size_t sent = s.fill(pair.server);
    assert_int_equal(set.wait(pair.server, 0), 0);
    assert_int_equal(s.take(pair.client, sent).size(), sent);
    assert_int_equal(set.wait(pair.server), EPOLLOUT);
}

TEST_BOTH(the_end_of_the_file_is_an_edge_behind_unread_data) {
    const Pair pair = s.pair();
    const Epoll set{s};
    assert_ok(set.control(EPOLL_CTL_ADD, pair.server, EPOLLIN | EPOLLET));
    s.put(pair.client, "x");
    assert_int_equal(set.wait(pair.server), EPOLLIN);
    assert_ok(s.shutdown(pair.client, SHUT_WR));
    assert_int_equal(set.wait(pair.server), EPOLLIN);
}

// Relays rely on it: two that blocked in a write to each other would never read again.
TEST_BOTH(a_modest_write_after_a_poll_does_not_block) {
    const Pair pair = s.pair();
    s.set(pair.client, SOL_SOCKET, SO_SNDBUF, 65536);
    s.set(pair.client, SOL_SOCKET, SO_SNDTIMEO, timeval{5, 0});
    do {
        s.put(pair.client, pattern(10000));
    } while (s.await(pair.client, POLLOUT, 300) != 0);
}

TEST_BOTH(select_stays_within_the_descriptor_table) {
    const Pair pair = s.pair();
    std::array<fd_set, 2> sets{};
    FD_SET(pair.client, sets.data());
    FD_SET(5, &sets[1]);
    assert_int_equal(s.select(2 * FD_SETSIZE, nullptr, sets.data(), nullptr, nullptr), 1);
    assert_true(FD_ISSET(5, &sets[1]));
}

TEST_BOTH(epoll_one_shot) {
    const Pair pair = s.pair();
    const Epoll set{s};
    assert_ok(set.control(EPOLL_CTL_ADD, pair.server, EPOLLIN | EPOLLONESHOT));
    s.put(pair.client, "x");
    assert_int_equal(set.wait(pair.server), EPOLLIN);
    s.put(pair.client, "y");
    assert_int_equal(set.wait(pair.server, 100), 0);
    const Blocked waiter{[&] { assert_int_equal(set.wait(pair.server), EPOLLIN); }};
    assert_ok(set.control(EPOLL_CTL_MOD, pair.server, EPOLLIN | EPOLLONESHOT));
}

TEST_BOTH(epoll_follows_connect_and_accept) {
    Listener door = s.listener();
    const Epoll doors{s};
    const Epoll clients{s};
    assert_ok(doors.control(EPOLL_CTL_ADD, door.fd, EPOLLIN | EPOLLET));
    const int fd = s.stream(SOCK_NONBLOCK);
    assert_ok(clients.control(EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLOUT | EPOLLET));
    assert_errno(s.connect(fd, door.address, door.address.length), EINPROGRESS);
    assert_int_equal(clients.wait(fd), EPOLLOUT);
    assert_int_equal(doors.wait(door.fd), EPOLLIN);
    s.put(s.accepted(door), "x");
    assert_int_equal(clients.wait(fd), EPOLLIN | EPOLLOUT);
}

TEST_BOTH(epoll_starves_no_member) {
    const Pair pair = s.pair();
    std::array<int, 2> tube{};
    assert_ok(pipe(tube.data()));
    const Epoll set{s};
    const std::set members{pair.client, pair.server, tube[1]};
    for (const int fd : members) {
        assert_ok(set.control(EPOLL_CTL_ADD, fd, EPOLLOUT));
    }
    std::set<int> seen;
    for (int i = 0; i < 8; ++i) {
        epoll_event event{};
        assert_int_equal(s.epoll_wait(set.fd, &event, 1, -1), 1);
        seen.insert(int{event.data.fd});
    }
    assert_true(seen == members);
}

TEST_BOTH(the_kernel_can_poll_an_epoll) {
    const Pair pair = s.pair();
    const Epoll set{s};
    assert_ok(set.control(EPOLL_CTL_ADD, pair.server, EPOLLIN));
    s.put(pair.client, "x");
    assert_true(eventually(
        [&] { return kernel.await(set.fd, POLLIN) == POLLIN && set.wait(pair.server, 0) == EPOLLIN; }));
    assert_int_equal(kernel.await(set.fd, POLLIN, 0), POLLIN);
    assert_bytes(s.take(pair.server, 1), "x");
    assert_int_equal(set.wait(pair.server, 0), 0);
    assert_int_equal(kernel.await(set.fd, POLLIN, 0), 0);
}
