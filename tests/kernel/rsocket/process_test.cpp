// fork, the service thread, and the calls that the preload relies on.
#include <rdma/rdma_cma.h>

#include <array>
#include <csignal>

#include "librdmacm/api/private.h"
#include "sockets.hpp"
#include "support/sanitizer.hpp"

using namespace hawser::test;

namespace {

bool service_thread_runs() {
    return shell("cat /proc/" + std::to_string(getpid()) + "/task/*/comm 2>&1; true")
               .find("hawser-rsocket") != std::string::npos;
}

}  // namespace

TEST(a_child_gets_errors_and_makes_its_own_sockets) {
    const Pair pair = rs.pair();
    const Listener door = rs.listener();
    rs.put(pair.client, "parent's");
    Child child{[&] {
        char byte = 0;
        assert_int_equal(hawser_rsocket_kind(pair.server), HAWSER_INHERITED);
        assert_errno(rread(pair.server, &byte, 1), EBADFD);
        assert_errno(rwrite(pair.client, &byte, 1), EBADFD);
        assert_errno(rshutdown(pair.client, SHUT_RDWR), EBADFD);
        assert_errno(raccept(door.fd, nullptr, nullptr), EBADFD);
        assert_int_equal(rs.await(pair.server, POLLIN), POLLERR | POLLHUP);
        assert_ok(rclose(pair.server));
        rs.put(rs.connected(door.address), "child's");
    }};
    assert_bytes(rs.take_rest(rs.accepted(door)), "child's");
    child.join();
    rs.put(pair.client, " still");
    assert_bytes(rs.take(pair.server, 14), "parent's still");
}

TEST(a_child_keeps_nothing_of_its_parent_alive) {
    const Listener door = rs.listener();
    SocketAddress second{address_a(), fresh_port()};
    const Baton over;
    Child parent{[&] {
        const int listener = rs.stream();
        assert_ok(rbind(listener, second, second.length));
        assert_ok(rlisten(listener, 1));
        assert_ok(rbind(rsocket(AF_INET, SOCK_DGRAM, 0), second, second.length));
        const int fd = rs.connected(door.address);
        if (fork() == 0) {
            alarm(30);
            over.wait();
            _exit(0);
        }
        rs.put(fd, "x");
        pause();
    }};
    const int fd = rs.accepted(door);
    assert_bytes(rs.take(fd, 1), "x");
    parent.kill();
    assert_int_equal(rs.await(fd, POLLIN, 10000), POLLIN | POLLERR | POLLHUP);
    for (const int type : {SOCK_STREAM, SOCK_DGRAM}) {
        const int again = rsocket(AF_INET, type, 0);
        assert_true(eventually([&] { return rbind(again, second, second.length) == 0; }));
    }
    over.post();
}

TEST(forks_do_not_disturb_a_transfer) {
    const Pair pair = rs.pair();
    const std::string all = pattern(1 << 20);
    const std::jthread writer{[&] { rs.put(pair.client, all); }};
    const std::jthread reader{[&] { assert_bytes(rs.take(pair.server, all.size()), all); }};
    for (int i = 0; i < 5; ++i) {
        Child{[] {
            assert_ok(rclose(rs.stream()));
            _exit(0);  // a leak check would find what the other threads held
        }}.join();
    }
}

TEST(first_use_races_with_threads_and_forks) {
    skip_if_sanitized("a fork can leave a sanitizer's own locks held");
    const auto use = [] {
        assert_ok(rclose(repoll_create(0)));
        const int fd = rs.stream();
        assert_ok(rlisten(fd, 1));
        assert_ok(rclose(fd));
    };
    std::array<std::jthread, 4> threads;
    for (std::jthread& thread : threads) {
        thread = std::jthread{use};
    }
    for (int i = 0; i < 4; ++i) {
        Child{[&] {
            use();
            Child{[] {}}.join();
        }}.join();
    }
}

TEST(a_fork_that_began_before_the_first_rsocket_is_noticed) {
    skip_if_sanitized("a fork can leave a sanitizer's own locks held");
    rdma_free_devices(rdma_get_devices(nullptr));
    Pair pair{};
    during_next_fork([&] { pair = rs.pair(); });
    Child{[] { check_transfer(rs.pair(), 1000, 100); }}.join();
    check_transfer(pair, 1000, 100);
}

TEST(the_service_thread_comes_and_goes) {
    assert_ok(rclose(rs.stream()));
    assert_ok(rclose(repoll_create(0)));
    assert_false(service_thread_runs());
    const Listener door = rs.listener();
    assert_true(eventually(service_thread_runs));
    assert_ok(rclose(door.fd));
    assert_true(eventually([] { return !service_thread_runs(); }));
    const Pair pair = rs.pair();
    rs.put(pair.client, "x");
    assert_bytes(rs.take(pair.server, 1), "x");
}

TEST(release_closes_every_descriptor) {
    const int before = open_descriptors();
    const Pair pair = rs.pair();
    assert_errno(hawser_rsocket_release(), EBUSY);
    assert_ok(rclose(pair.client));
    assert_ok(rclose(pair.server));
    assert_ok(hawser_rsocket_release());
    assert_int_equal(open_descriptors(), before);
    static_cast<void>(rs.pair());
}

TEST(a_deferring_listener_answers_only_in_accept) {
    Listener door = rs.listener();
    rs.set(door.fd, SOL_RDMA, HAWSER_RDMA_DEFER_ACCEPT, 1);
    const auto knock = [&] {
        const int fd = rs.stream(SOCK_NONBLOCK);
        assert_errno(rconnect(fd, door.address, door.address.length), EINPROGRESS);
        assert_int_equal(rs.await(door.fd, POLLIN), POLLIN);
        assert_int_equal(rs.await(fd, POLLOUT, 100), 0);
        assert_errno(rconnect(fd, door.address, door.address.length), EALREADY);
        return fd;
    };
    const int welcome = knock();
    const int fd = hawser_raccept4(door.fd, nullptr, nullptr, SOCK_CLOEXEC);
    assert_int_equal(rfcntl(fd, F_GETFD), FD_CLOEXEC);
    rs.put(fd, "abc");
    assert_int_equal(rs.await(welcome, POLLIN), POLLIN);
    assert_int_equal(rs.get(welcome, SOL_RDMA, HAWSER_RDMA_BYTES_READABLE), 3);

    const int late = knock();
    assert_ok(rclose(door.fd));
    assert_true(rs.await(late, POLLOUT) & POLLERR);
    assert_int_equal(rs.get(late, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
}

TEST(a_listener_that_vacates_its_port_keeps_its_backlog) {
    Listener door = rs.listener();
    const int early = rs.connected(door.address);
    rs.set(door.fd, SOL_RDMA, HAWSER_RDMA_VACATE_PORT, 1);
    assert_int_equal(rs.get(door.fd, SOL_RDMA, HAWSER_RDMA_WAITING), 1);
    assert_errno(rconnect(rs.stream(), door.address, door.address.length), ECONNREFUSED);

    const int other = rs.stream();
    assert_ok(rbind(other, door.address, door.address.length));
    assert_ok(rlisten(other, 1));
    const int no = 0;
    assert_errno(rsetsockopt(door.fd, SOL_RDMA, HAWSER_RDMA_VACATE_PORT, &no, sizeof no), EADDRINUSE);
    assert_int_equal(rs.get(door.fd, SOL_RDMA, HAWSER_RDMA_VACATE_PORT), 1);
    check_transfer({early, rs.accepted(door)}, 10, 10);
    assert_int_equal(rs.get(door.fd, SOL_RDMA, HAWSER_RDMA_WAITING), 0);

    assert_ok(rclose(other));
    rs.set(door.fd, SOL_RDMA, HAWSER_RDMA_VACATE_PORT, 0);
    check_transfer({rs.connected(door.address), rs.accepted(door)}, 10, 10);
}

TEST(a_connect_can_be_bounded) {
    Listener door = rs.listener();
    rs.set(door.fd, SOL_RDMA, HAWSER_RDMA_DEFER_ACCEPT, 1);
    const int fd = rs.stream();
    rs.set(fd, SOL_RDMA, HAWSER_RDMA_CONNECT_TIMEOUT, 300);
    const Stopwatch watch;
    assert_errno(rconnect(fd, door.address, door.address.length), ETIMEDOUT);
    assert_in_range(watch.milliseconds(), 299, 5000);
    assert_ok(rclose(door.fd));  // or iWARP would keep the process until its own time-out
}

TEST(transports_are_told_apart) {
    const int here = on_iwarp() ? HAWSER_OVER_IWARP : HAWSER_OVER_IB;
    assert_int_equal(hawser_rsocket_transports(nullptr), here);
    assert_int_equal(hawser_rsocket_transports(SocketAddress{address_a(), 80}), here);
    assert_int_equal(hawser_rsocket_transports(SocketAddress{"127.0.0.1", 80}), 0);
    Listener door = rs.listener();
    const int fd = rs.stream();
    rs.set(fd, SOL_RDMA, HAWSER_RDMA_REFUSE_IWARP, 1);
    assert_int_equal(rconnect(fd, door.address, door.address.length) == 0 ? 0 : errno,
                     on_iwarp() ? EPROTONOSUPPORT : 0);
}

TEST(any_epoll_takes_rsockets_and_masks_apply) {
    const Pair pair = rs.pair();
    const int epoll = epoll_create1(0);
    const int twin = dup(epoll);
    epoll_event event{EPOLLIN, {.u32 = 7}};
    assert_ok(repoll_ctl(twin, EPOLL_CTL_ADD, pair.server, &event));
    assert_int_equal(hawser_rsocket_kind(twin), HAWSER_REPOLL_SET);

    static int inside = -1;
    signal(SIGUSR1, [](int) { inside = hawser_rsocket_inside(); });
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGALRM);
    sigprocmask(SIG_SETMASK, &all, &before);
    raise(SIGUSR1);
    pollfd one{pair.server, POLLIN};
    assert_errno(hawser_rppoll(&one, 1, nullptr, &before), EINTR);
    assert_int_equal(inside, 0);
    raise(SIGUSR1);
    assert_errno(hawser_repoll_pwait(epoll, &event, 1, nullptr, &before), EINTR);

    rs.put(pair.client, "x");
    event = {};
    assert_int_equal(hawser_repoll_pwait(epoll, &event, 1, nullptr, nullptr), 1);
    assert_int_equal(event.data.u32, 7);
    assert_ok(rclose(twin));
    assert_int_equal(epoll_wait(epoll, &event, 1, 0), 0);
}
