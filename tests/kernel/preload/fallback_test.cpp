// RDMA where that can work, and TCP where it can't.
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernel/preload/sockets.hpp"
#include "rdmacm/private.h"

namespace hawser::test {
namespace {

void use_config(const std::string& text) {
    const int file = memfd_create("preload_config", 0);
    put(file, text);
    setenv("HAWSER_PRELOAD_CONFIG", ("/proc/self/fd/" + std::to_string(file)).c_str(), 1);
}

// Takes RDMA requests and never answers them.
void ignore_rdma_on(uint16_t port) {
    static rdma_cm_id* id = nullptr;
    assert_ok(rdma_create_id(rdma_create_event_channel(), &id, nullptr, RDMA_PS_TCP));
    assert_ok(rdma_bind_addr(id, SocketAddress{address_a(), port}));
    assert_ok(rdma_listen(id, 8));
}

void assert_clean_tcp(int client, int server) {
    assert_false(uses_rdma(client));
    put(client, "question");
    put(server, "answer");
    assert_ok(shutdown(client, SHUT_WR));
    assert_ok(shutdown(server, SHUT_WR));
    assert_true(get_all(server) == "question");
    assert_true(get_all(client) == "answer");
}

}  // namespace

TEST(a_listener_takes_both_kinds_of_client_and_the_log_says_which) {
    setenv("HAWSER_LOG", "info", 1);
    const std::string log = stderr_of([] {
        const Pair pair;
        const int plain = plain_connect_to(pair.port);
        assert_clean_tcp(plain, accept_from(pair.listener));
        const uint16_t port = fresh_port();
        plain_listen_on(port);
        connect_to(port);
    });
    assert_contains(log, "over RDMA and TCP");
    assert_contains(log, std::string{"connection to "} + address_a());
    assert_contains(log, " uses RDMA\n");
    assert_contains(log, " uses TCP\n");
    assert_contains(log, " uses TCP: the peer refused RDMA\n");
}

TEST(nothing_is_printed_unasked) {
    unsetenv("HAWSER_LOG");
    assert_string_equal(stderr_of([] { const Pair pair; }).c_str(), "");
}

TEST(the_wire_protocol_is_that_of_rsockets) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    assert_int_equal(events_of(listener, POLLIN, 0), 0);
    SocketAddress address{address_a(), port};
    const int rsocket_client = rsocket(AF_INET, SOCK_STREAM, 0);
    assert_ok(rconnect(rsocket_client, address, address.length));
    assert_int_equal(rsend(rsocket_client, "hello", 5, 0), 5);
    assert_true(get(accept_from(listener), 5) == "hello");
}

TEST(a_blocking_connect_falls_back_with_its_options_and_address) {
    const uint16_t port = fresh_port();
    const int listener = plain_listen_on(port);
    SocketAddress own{address_a(), fresh_port()};
    SocketAddress address{address_a(), port};
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    set_int_option(client, IPPROTO_TCP, TCP_NODELAY, 1);
    assert_ok(bind(client, own, own.length));
    assert_ok(connect(client, address, address.length));
    assert_int_equal(int_option(client, IPPROTO_TCP, TCP_NODELAY), 1);
    assert_int_equal(fcntl(client, F_GETFL) & O_NONBLOCK, 0);
    const int server = accept(listener, address, &address.length);
    assert_memory_equal(&address.storage, &own.storage, own.length);
    assert_clean_tcp(client, server);
}

TEST(a_non_blocking_connect_falls_back_while_the_program_is_elsewhere) {
    const uint16_t port = fresh_port();
    const int listener = plain_listen_on(port);
    const int client = start_connecting(port);
    const int server = accept_from(listener);
    assert_int_equal(events_of(client, POLLOUT), POLLOUT);
    assert_int_equal(int_option(client, SOL_SOCKET, SO_ERROR), 0);
    assert_clean_tcp(client, server);
}

TEST(a_non_blocking_connect_reports_as_tcp_does) {
    const uint16_t port = fresh_port();
    listen_on(port);
    const int client = start_connecting(port);
    assert_int_equal(events_of(client, POLLIN | POLLOUT), POLLOUT);
    assert_int_equal(int_option(client, SOL_SOCKET, SO_ERROR), 0);
    assert_true(uses_rdma(client));
    SocketAddress address{address_a(), port};
    assert_ok(connect(client, address, address.length));
    assert_errno(connect(client, address, address.length), EISCONN);
}

TEST(a_reset_that_comes_before_the_connect_is_reported_stays_behind_the_data) {
    static const Baton to_client;
    static const Baton to_server;
    const uint16_t port = fresh_port();
    Child server{[&] {
        SocketAddress address{address_a(), port};
        const int listener = rsocket(AF_INET, SOCK_STREAM, 0);
        const linger abortive{1, 0};
        assert_ok(rsetsockopt(listener, SOL_SOCKET, SO_LINGER, &abortive, sizeof abortive));
        assert_ok(rsetsockopt(listener, SOL_RDMA, HAWSER_RDMA_DEFER_ACCEPT, &abortive.l_onoff, sizeof(int)));
        assert_ok(rbind(listener, address, address.length));
        assert_ok(rlisten(listener, 1));
        to_client.post();
        to_server.wait();
        const int fd = raccept(listener, nullptr, nullptr);
        assert_int_equal(rwrite(fd, "part", 4), 4);
        assert_ok(rclose(fd));
        to_client.post();
    }};
    to_client.wait();
    // Registered between librdmacm's handlers and the preload's, this holds up only the preload.
    assert_ok(rclose(rsocket(AF_INET, SOCK_STREAM, 0)));
    const auto let_server_run = [] {
        to_server.post();
        to_client.wait();
    };
    assert_int_equal(pthread_atfork(let_server_run, nullptr, nullptr), 0);
    const int client = start_connecting(port);
    Child{[] { _exit(0); }}.join();  // a leak check would miss what the library's thread holds
    server.join();
    assert_true(events_of(client, POLLIN) & POLLIN);
    assert_true(get(client, 4) == "part");
    assert_true(events_of(client, 0) & POLLHUP);
    assert_errno(read(client, std::string(1, 0).data(), 1), ECONNRESET);
}

TEST(a_server_that_was_not_up_yet_still_gets_rdma) {
    const uint16_t port = fresh_port();
    SocketAddress address{address_a(), port};
    assert_errno(connect(socket(AF_INET, SOCK_STREAM, 0), address, address.length), ECONNREFUSED);
    const int client = start_connecting(port);
    assert_int_not_equal(events_of(client, POLLOUT) & POLLERR, 0);
    assert_int_equal(int_option(client, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    listen_on(port);
    assert_true(uses_rdma(connect_to(port)));
}

TEST(a_silent_host_costs_a_second_once) {
    unsetenv("HAWSER_PRELOAD_TIMEOUT");
    setenv("HAWSER_LOG", "info", 1);
    const uint16_t port = fresh_port();
    const int listener = plain_listen_on(port);
    ignore_rdma_on(port);
    long first = 0;
    const std::string log = stderr_of([&] {
        close(socket(AF_INET, SOCK_STREAM, 0));  // looks for devices
        const Stopwatch watch;
        const int client = connect_to(port);
        first = watch.milliseconds();
        assert_clean_tcp(client, accept_from(listener));
        assert_false(uses_rdma(connect_to(port)));
    });
    assert_in_range(first, 800, 3000);
    assert_contains(log, "uses TCP: the peer did not answer over RDMA in time");
    assert_contains(log, "uses TCP: a moment ago, the peer did not answer");
}

TEST(a_connect_in_progress_can_be_closed_or_shut_down) {
    const uint16_t port = fresh_port();
    const int listener = plain_listen_on(port);
    ignore_rdma_on(port);
    const int client = start_connecting(port);
    SocketAddress address{address_a(), port};
    assert_errno(connect(client, address, address.length), EALREADY);
    assert_errno(write(client, "x", 1), EAGAIN);
    assert_int_equal(events_of(client, POLLOUT, 50), 0);
    assert_ok(shutdown(client, SHUT_RDWR));
    assert_int_equal(int_option(client, SOL_SOCKET, SO_ERROR), ECONNRESET);
    assert_ok(close(start_connecting(port)));
    assert_int_equal(events_of(listener, POLLIN, 100), 0);
}

TEST(tcp_takes_over_when_locked_memory_runs_out) {
    const rlimit little{2 << 20, 2 << 20};
    assert_ok(setrlimit(RLIMIT_MEMLOCK, &little));
    if (geteuid() == 0) {
        become_nobody();
    }
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    int over_rdma = 0;
    for (int round = 0; round < 12; ++round) {
        const int client = connect_to(port);
        const int server = accept_from(listener);
        put(client, "ping");
        assert_true(get(server, 4) == "ping");
        over_rdma += uses_rdma(client) ? 1 : 0;
    }
    assert_in_range(over_rdma, 1, 11);
}

// As HAProxy arranges for itself.
TEST(tcp_takes_over_when_no_thread_may_start) {
    setenv("HAWSER_LOG", "info", 1);
    become_nobody();
    const std::string log = stderr_of([] {
        without_threads([] {
            const uint16_t port = fresh_port();
            const int listener = listen_on(port);
            const int client = connect_to(port);
            assert_clean_tcp(client, accept_from(listener));
        });
    });
    assert_contains(log, "over RDMA: the process may not start a thread");
    assert_contains(log, "uses TCP: the process may not start a thread");
}

TEST(a_loopback_listener_is_not_opened_to_other_hosts) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port, "127.0.0.1");
    const int client = connect_to(port, "127.0.0.1");
    assert_clean_tcp(client, accept_from(listener));
    assert_false(rdma_listens_on(port));
    listen_on(port, address_a());
    assert_true(rdma_listens_on(port));
}

TEST(zero_copy_means_tcp_or_is_refused) {
    const Pair pair;
    const int on = 1;
    assert_errno(setsockopt(pair.client, SOL_SOCKET, SO_ZEROCOPY, &on, sizeof on), EOPNOTSUPP);
    SocketAddress address{address_a(), pair.port};
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    set_int_option(client, SOL_SOCKET, SO_ZEROCOPY, 1);
    assert_ok(connect(client, address, address.length));
    assert_clean_tcp(client, accept_from(pair.listener));
}

TEST(io_uring_is_withheld_only_from_programs_that_may_get_rdma) {
    const auto error_of_setup = [] { return syscall(SYS_io_uring_setup, 1, nullptr) < 0 ? errno : 0; };
    Child{[&] {
        setenv("HAWSER_PRELOAD", "off", 1);
        assert_int_equal(error_of_setup(), EFAULT);
    }}.join();
    Child{[&] {
        use_config("another * * *\n");
        assert_int_equal(error_of_setup(), EFAULT);
    }}.join();
    assert_int_equal(error_of_setup(), ENOSYS);
}

TEST(mandatory_rdma_never_uses_tcp) {
    setenv("HAWSER_PRELOAD", "require", 1);
    setenv("HAWSER_LOG", "error", 1);
    const Pair pair;
    put(pair.client, "x");
    assert_true(get(pair.server, 1) == "x");
    const uint16_t port = fresh_port();
    const int plain = plain_listen_on(port);
    SocketAddress address{address_a(), port};
    const std::string log = stderr_of([&] {
        assert_errno(connect(socket(AF_INET, SOCK_STREAM, 0), address, address.length), ECONNREFUSED);
    });
    assert_contains(log, "RDMA is mandatory");
    const int client = start_connecting(port);
    assert_int_not_equal(events_of(client, POLLOUT) & POLLERR, 0);
    assert_int_equal(int_option(client, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    assert_int_equal(events_of(plain, POLLIN, 0), 0);
    assert_true(shell("ss -Hltn 'sport = :" + std::to_string(pair.port) + "'").empty());
}

TEST(the_configuration_file_chooses_programs) {
    for (const bool named : {true, false}) {
        Child{[&] {
            use_config(named ? "# ours\nkernel-pre inet stream tcp\n" : "another * * *\n");
            const uint16_t port = fresh_port();
            listen_on(port);
            assert_int_equal(uses_rdma(connect_to(port)), named);
        }}.join();
    }
}

TEST(udp_stays_plain_unless_a_rule_names_it) {
    for (const bool named : {false, true}) {
        Child{[&] {
            use_config(named ? "* * dgram *\n" : "* * * *\n");
            SocketAddress address{address_a(), fresh_port()};
            const int receiver = socket(AF_INET, SOCK_DGRAM, 0);
            assert_ok(bind(receiver, address, address.length));
            assert_int_equal(
                sendto(socket(AF_INET, SOCK_DGRAM, 0), "datagram", 8, 0, address, address.length), 8);
            assert_int_equal(events_of(receiver, POLLIN), POLLIN);
            char text[64];
            assert_int_equal(recv(receiver, text, sizeof text, 0), 8);
            assert_int_equal(kernel_resources("qp") != 0, named);
        }}.join();
    }
}

}  // namespace hawser::test
