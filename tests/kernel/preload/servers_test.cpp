// Programs that fork, exec, daemonise and drop privileges.
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <list>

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

// From a process of its own, which has no memory of failures.
std::string ask(uint16_t port) {
    int ends[2];
    assert_ok(pipe(ends));
    Child{[&] { put(ends[1], get_all(connect_to(port))); }}.join();
    close(ends[1]);
    std::string answer = get_all(ends[0]);
    close(ends[0]);
    return answer;
}

pid_t rdma_server_on(uint16_t port) {
    std::string answer;
    assert_true(eventually([&] { return (answer = ask(port)).ends_with(" rdma"); }, std::chrono::seconds{30}));
    return std::stoi(answer);
}

// The last of many small sends are still merged in librdmacm when `leave` is called.
void assert_sends_survive(void (*leave)()) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    const std::string text = pattern(2000);
    Child client{[&] {
        const int fd = connect_to(port);
        assert_true(uses_rdma(fd));
        for (const char byte : text) {
            assert_int_equal(write(fd, &byte, 1), 1);
        }
        leave();
    }};
    const int server = accept_from(listener);
    client.join();
    assert_true(get(server, text.size()) == text);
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

}  // namespace

TEST(a_child_serves_its_parents_listener_at_once) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    const Child server{[&] { serve_one(listener); }};
    assert_true(get_all(connect_to(port)) == std::to_string(server.pid()) + " rdma");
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

TEST(a_privileged_port_stays_on_tcp_after_dropping_privileges) {
    setenv("HAWSER_LOG", "error", 1);
    if (geteuid() != 0) {
        skip_test("needs root, to drop it");
    }
    const int listener = listen_on(999);
    assert_contains(stderr_of(become_nobody), "CAP_NET_BIND_SERVICE");
    assert_false(uses_rdma(connect_to(999)));
    accept_from(listener);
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
        for (int round = 0; round < 5; ++round) {
            assert_true(get_all(plain_connect_to(port)).ends_with(" tcp"));
        }
        assert_int_equal(std::stoi(ask(port)), owner);
        assert_int_equal(workers.remove_if([&](const Child& worker) { return worker.pid() == owner; }), 1);
    }
}

TEST(a_request_that_its_owner_never_accepts_goes_to_another_worker) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    const Baton owning;
    const Baton seen;
    const Child quitter{[&] {
        assert_int_equal(events_of(listener, POLLIN, 0), 0);
        owning.post();
        assert_int_equal(events_of(listener, POLLIN), POLLIN);
        close(listener);
        seen.post();
    }};
    owning.wait();
    const int client = start_connecting(port);
    seen.wait();
    const Child worker{[&] { serve_for_ever(listener); }};
    assert_int_equal(std::stoi(get_all(client)), worker.pid());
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
        assert_contains(stderr_of([&] { assert_errno(read(pair.server, &byte, 1), ENOTCONN); }), "RDMAV_FORK_SAFE=1");
        assert_errno(write(pair.server, "x", 1), ENOTCONN);
        assert_errno(shutdown(pair.server, SHUT_RDWR), ENOTCONN);
        assert_int_not_equal(events_of(pair.server, POLLIN) & POLLERR, 0);
        assert_ok(close(pair.server));
        const Pair own;
    }}.join();
    assert_true(get(pair.server, 14) == "for the parent");
    put(pair.server, "still here");
    assert_true(get(pair.client, 10) == "still here");
}

TEST(a_vfork_child_leaves_the_parents_connections_alone) {
    const Pair pair;
    const pid_t child = vfork();  // NOLINT(*vfork): this is what is tested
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

TEST(fork_mode_stays_on_tcp_where_rdma_cannot_go) {
    setenv("RDMAV_FORK_SAFE", "1", 1);
    const uint16_t port = fresh_port();
    const int listener = listen_on(port, "127.0.0.1");
    const auto greet = [](int fd) {
        put(fd, "hello ");
        echo_after_poll(fd);
    };
    const Child server{[&] { serve_in_fork_mode(listener, greet); }};
    const int client = connect_to(port, "127.0.0.1");
    assert_true(get(client, 6) == "hello ");
    assert_false(uses_rdma(client));
    put(client, "ping");
    assert_true(get_all(client) == "ping");
}

TEST(fork_mode_adds_nothing_for_a_plain_peer_that_speaks_first) {
    setenv("RDMAV_FORK_SAFE", "1", 1);
    const uint16_t ports[] = {fresh_port(), fresh_port()};
    const int listener = listen_on(ports[0]);
    const int plain_client = plain_connect_to(ports[0]);
    put(plain_client, "ping");
    echo_after_poll(accept_from(listener));
    assert_true(get(plain_client, 4) == "ping");

    const int plain_listener = plain_listen_on(ports[1]);
    const int client = connect_to(ports[1]);
    put(accept_from(plain_listener), "220 ready");
    assert_true(get(client, 9) == "220 ready");
}

}  // namespace hawser::test
