// Programs that fork, exec, daemonise and drop privileges under HAWSER_PRELOAD=require.
#include <fcntl.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <list>
#include <thread>

#include "kernel/preload/sockets.hpp"

namespace hawser::test {
namespace {

// Answers each connection with the process id and how it came.
void serve_one(int listener) {
    const int fd = accept_from(listener);
    put(fd, std::to_string(getpid()) + (uses_rdma(fd) ? " rdma" : " tcp"));
    close(fd);
}

[[noreturn]] void serve_for_ever(int listener) {
    for (;;) {
        serve_one(listener);
    }
}

// Empty if nobody has the port.
std::string ask(uint16_t port) {
    SocketAddress address{address_a(), port};
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    std::string answer = connect(fd, address, address.length) == 0 ? get_all(fd) : "";
    close(fd);
    return answer;
}

pid_t rdma_server_on(uint16_t port) {
    std::string answer;
    assert_true(
        eventually([&] { return (answer = ask(port)).ends_with(" rdma"); }, std::chrono::seconds{30}));
    return std::stoi(answer);
}

// The socket is corked, so its last bytes are still held in librdmacm when `leave` is called.
void assert_sends_survive(void (*leave)()) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    const std::string text = pattern(2000);
    Child client{[&] {
        const int fd = connect_to(port);
        assert_true(uses_rdma(fd));
        assert_ok(fcntl(fd, F_SETFD, FD_CLOEXEC));
        set_int_option(fd, IPPROTO_TCP, TCP_CORK, 1);
        for (const char byte : text) {
            assert_int_equal(write(fd, &byte, 1), 1);
        }
        leave();
    }};
    const int server = accept_from(listener);
    client.join();
    assert_true(get_all(server) == text);
}

// Forks for each connection, as the parent goes on accepting.
void serve_in_fork_mode(int listener, const std::function<void(int)>& session) {
    for (;;) {
        const int fd = accept_from(listener);
        if (fork() == 0) {
            session(fd);
            exit(0);
        }
        close(fd);
    }
}

void echo_after_poll(int fd) {
    assert_int_equal(events_of(fd, POLLIN), POLLIN);
    put(fd, get(fd, 4));
}

// As inetd starts a service.
void become(int connection, const char* script) {
    assert_ok(dup2(connection, STDIN_FILENO));
    assert_ok(dup2(connection, STDOUT_FILENO));
    assert_ok(execl("/bin/sh", "sh", "-c", script, nullptr));
}

// The peer gets what was sent, and then an error.
void assert_is_reset_when(const std::function<void(int)>& lose) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    const Child client{[&] {
        const int fd = connect_to(port);
        put(fd, "header");
        lose(fd);
    }};
    const int server = accept_from(listener);
    assert_true(get(server, 6) == "header");
    char byte = 0;
    assert_errno(read(server, &byte, 1), ECONNRESET);
}

}  // namespace

TEST(a_child_serves_its_parents_listener_at_once) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    const Child server{[&] { serve_one(listener); }};
    assert_true(get_all(connect_to(port)) == std::to_string(server.pid()) + " rdma");
}

// Otherwise a connection from the child could land in a process that will never accept it.
TEST(a_port_is_free_before_the_child_runs) {
    static const Baton looked;
    // Registered before the preload's handler, this holds that up.
    assert_int_equal(pthread_atfork(nullptr, [] { looked.wait(); }, nullptr), 0);
    const uint16_t port = fresh_port();
    listen_on(port);
    Child{[&] {
        SocketAddress address{address_a(), port};
        const int bound = rbind(rsocket(AF_INET, SOCK_STREAM, 0), address, address.length);
        looked.post();
        assert_ok(bound);
    }}.join();
}

// The two ends are stopped in turn, so that the server forks between its reply and the client's confirmation.
TEST(a_connection_that_is_half_made_at_a_fork_is_served) {
    const uint16_t port = fresh_port();
    const Baton ready;
    const Baton go_on;
    Child server{[&] {
        const int listener = listen_on(port);
        ready.post();
        go_on.wait();
        assert_true(eventually([] { return kernel_resources("qp") == 1; }));
        let_a_reply_arrive();
        fork_a_helper();
        ready.post();
        serve_one(listener);
    }};
    ready.wait();
    server.stop();
    Child client{[&] {
        const int fd = start_connecting(port);
        assert_true(eventually([] { return !shell("rdma resource show cm_id state CONNECT").empty(); }));
        let_a_reply_arrive();
        ready.post();
        assert_int_equal(events_of(fd, POLLOUT) & POLLERR, 0);
        assert_ok(fcntl(fd, F_SETFL, 0));
        assert_true(get_all(fd).ends_with(" rdma"));
    }};
    ready.wait();
    client.stop();
    server.signal(SIGCONT);
    go_on.post();
    ready.wait();
    client.signal(SIGCONT);
    client.join();
    server.join();
}

TEST(a_connection_that_waits_at_a_fork_stays_for_the_parent) {
    const uint16_t port = fresh_port();
    const int listener = socket(AF_INET6, SOCK_STREAM, 0);
    set_int_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    SocketAddress any{"::", port};
    assert_ok(bind(listener, any, any.length));
    assert_ok(listen(listener, 1));
    const int client = connect_to(port, "2001:db8::1");
    put(client, "early");
    fork_a_helper();
    listen_on(port, "0.0.0.0");  // which has not taken the other's port
    assert_int_equal(events_of(client, POLLIN, 3000), 0);
    assert_true(get(accept_from(listener), 5) == "early");
    put(connect_to(port, "2001:db8::1"), "late");
    assert_true(get(accept_from(listener), 4) == "late");
}

TEST(a_connection_that_waits_at_a_fork_keeps_no_worker_from_the_port) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    const int client = connect_to(port);
    let_a_reply_arrive();
    const Child worker{[&] { serve_for_ever(listener); }};
    assert_int_equal(rdma_server_on(port), worker.pid());
    // Further forks must not put the reset off.
    assert_true(eventually([&] { return fork_a_helper(), events_of(client, POLLIN, 200) != 0; }));
    char byte = 0;
    assert_errno(read(client, &byte, 1), ECONNRESET);
}

TEST(a_listener_added_to_a_set_during_a_wait_keeps_its_port_at_a_fork) {
    const int set = epoll_create1(0);
    std::atomic<pid_t> sleeper = 0;
    std::thread waiting{[&] {
        sleeper = gettid();
        epoll_event ready{};
        assert_int_equal(epoll_wait(set, &ready, 1, long_wait), 1);
    }};
    assert_true(eventually([&] { return sleeper != 0; }));
    await_sleep(sleeper);
    const uint16_t port = fresh_port();
    epoll_event event{EPOLLIN, {}};
    assert_ok(epoll_ctl(set, EPOLL_CTL_ADD, listen_on(port), &event));
    fork_a_helper();
    connect_to(port);
    waiting.join();
}

TEST(a_daemon_that_closes_all_else_keeps_its_listener_and_epoll) {
    const uint16_t port = fresh_port();
    Child{[&] {
        const int listener = listen_on(port);
        assert_ok(daemon(0, 1));
        alarm(60);
        for (int fd = listener + 1; fd < 256; ++fd) {
            close(fd);
        }
        const int set = epoll_create1(0);
        epoll_event event{EPOLLIN, {}};
        assert_ok(epoll_ctl(set, EPOLL_CTL_ADD, listener, &event));
        assert_ok(daemon(0, 1));
        alarm(60);
        while (epoll_wait(set, &event, 1, -1) == 1) {
            serve_one(listener);
        }
    }}.join();
    kill(rdma_server_on(port), SIGKILL);
}

TEST(a_listener_survives_dropping_privileges_and_closefrom) {
    const uint16_t port = fresh_port();
    const Baton ready;
    const Child server{[&] {
        const int listener = listen_on(port);
        become_nobody();
        closefrom(listener + 1);
        ready.post();
        serve_for_ever(listener);
    }};
    if (geteuid() != 0) {
        skip_test("needs root, to drop it");
    }
    ready.wait();
    assert_true(ask(port).ends_with(" rdma"));
}

TEST(a_privileged_port_is_lost_with_the_privileges) {
    setenv("HAWSER_LOG", "error", 1);
    if (geteuid() != 0) {
        skip_test("needs root, to drop it");
    }
    listen_on(999);
    assert_contains(stderr_of(become_nobody), "CAP_NET_BIND_SERVICE");
    assert_true(ask(999).empty());
}

TEST(one_worker_owns_the_port_and_another_takes_over) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    std::list<Child> workers;
    for (int count = 0; count < 3; ++count) {
        workers.emplace_back([&] { serve_for_ever(listener); });
    }
    while (!workers.empty()) {
        const pid_t owner = rdma_server_on(port);
        assert_int_equal(std::stoi(ask(port)), owner);
        assert_int_equal(workers.remove_if([&](const Child& worker) { return worker.pid() == owner; }), 1);
    }
}

TEST(a_port_can_be_listened_on_again_at_once) {
    const uint16_t port = fresh_port();
    for (int round = 0; round < 3; ++round) {
        const int listener = listen_on(port);
        assert_true(uses_rdma(connect_to(port)));
        assert_ok(close(listener));
    }
}

TEST(an_inherited_connection_gives_an_error_and_names_the_remedy) {
    setenv("HAWSER_LOG", "error", 1);
    const Pair pair;
    put(pair.client, "for the parent");
    Child{[&] {
        char byte = 0;
        assert_contains(stderr_of([&] { assert_errno(read(pair.server, &byte, 1), ENOTCONN); }),
                        "RDMAV_FORK_SAFE=1");
        assert_errno(write(pair.server, "x", 1), ENOTCONN);
        assert_errno(shutdown(pair.server, SHUT_RDWR), ENOTCONN);
        assert_int_not_equal(events_of(pair.server, POLLIN) & POLLERR, 0);
        assert_ok(close(pair.server));
        SocketAddress peer{address_a(), 0};
        const auto ask_peer = [&] { assert_errno(getpeername(pair.client, peer, &peer.length), ENOTCONN); };
        assert_contains(stderr_of(ask_peer), "can't follow a fork");
        const Pair own;
    }}.join();
    assert_true(get(pair.server, 14) == "for the parent");
    put(pair.server, "still here");
    assert_true(get(pair.client, 10) == "still here");
}

TEST(a_child_may_reuse_our_numbers_and_keep_its_epoll_set) {
    const Pair pair;
    const int set = epoll_create1(0);
    epoll_event event{EPOLLIN, {}};
    assert_ok(epoll_ctl(set, EPOLL_CTL_ADD, pair.server, &event));
    Child{[&] {
        for (int fd = STDERR_FILENO + 1; fd < 100; ++fd) {
            assert_true(fd == set || dup2(STDIN_FILENO, fd) == fd);
        }
        assert_ok(close(set));
        for (int fd = STDERR_FILENO + 1; fd < 100; ++fd) {
            assert_true(fd == set || fcntl(fd, F_GETFD) == 0);
        }
    }}.join();
}

TEST(a_vfork_child_leaves_the_parents_connections_alone) {
    const Pair pair;
    const pid_t child = vfork();  // NOLINT(*vfork,bugprone-unsafe-functions): this is what is tested
    if (child == 0) {
        dup2(STDIN_FILENO, pair.client);
        close(pair.server);
        closefrom(3);
        execl("/bin/true", "true", nullptr);
        _exit(1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    put(pair.client, "x");
    assert_true(get(pair.server, 1) == "x");
}

TEST(sends_are_flushed_at_underscore_exit) {
    assert_sends_survive([] { _exit(0); });
}

TEST(sends_are_flushed_at_quick_exit) {
    assert_sends_survive([] { quick_exit(0); });
}

TEST(sends_are_flushed_at_exec) {
    assert_sends_survive([] { execlp("true", "true", nullptr); });
}

TEST(fork_mode_serves_clients_in_any_order_from_a_server_that_polls_first) {
    setenv("RDMAV_FORK_SAFE", "1", 1);
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    const Child server{[&] { serve_in_fork_mode(listener, echo_after_poll); }};
    const int clients[] = {connect_to(port), start_connecting(port), connect_to(port)};
    for (const int client : {clients[2], clients[1], clients[0]}) {
        assert_int_equal(events_of(client, POLLOUT), POLLOUT);
        assert_true(uses_rdma(client));
        put(client, "ping");
        assert_true(get_all(client) == "ping");
    }
}

TEST(a_connection_that_is_lost_to_an_exec_is_reset) {
    assert_is_reset_when([](int fd) { become(fd, "echo body 2>/dev/null"); });
}

TEST(a_connection_that_is_lost_to_a_fork_is_reset) {
    for (const bool parent_closes : {true, false}) {
        assert_is_reset_when([&](int fd) {
            if (fork() == 0) {
                pause();
            }
            assert_true(!parent_closes || close(fd) == 0);
        });
    }
}

TEST(a_connection_that_is_lost_to_a_message_is_reset) {
    assert_is_reset_when([](int fd) {
        int ends[2];
        assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        pass_descriptor(ends[0], fd);
        assert_ok(close(fd));
    });
}

TEST(a_connection_ends_cleanly_after_a_child_that_left_it_alone) {
    const Pair pair;
    Child{[] {}}.join();
    assert_ok(close(pair.client));
    assert_true(get_all(pair.server).empty());
}

// The client only writes, so without the reset it would never learn that its bytes went nowhere.
TEST(fork_mode_resets_a_connection_that_goes_to_another_program) {
    setenv("RDMAV_FORK_SAFE", "1", 1);
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    const Child server{
        [&] { serve_in_fork_mode(listener, [](int fd) { become(fd, "exec cat 2>/dev/null"); }); }};
    assert_errno(send(connect_to(port), "x", 1, MSG_NOSIGNAL), ECONNRESET);
}

TEST(fork_mode_resets_a_connection_that_rdma_cannot_carry) {
    setenv("RDMAV_FORK_SAFE", "1", 1);
    const uint16_t port = fresh_port();
    const int listener = listen_on(port, "127.0.0.1");
    const int client = connect_to(port, "127.0.0.1");
    assert_errno(write(accept_from(listener), "x", 1), ECONNABORTED);
    char byte = 0;
    assert_errno(read(client, &byte, 1), ECONNRESET);
}

}  // namespace hawser::test
