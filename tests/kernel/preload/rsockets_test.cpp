// Connecting and listening under HAWSER_PRELOAD=require.
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "kernel/preload/sockets.hpp"
#include "librdmacm/api/private.h"
#include "support/sanitizer.hpp"

namespace hawser::test {
namespace {

// Takes RDMA requests and never answers them.
void ignore_rdma_on(uint16_t port) {
    static rdma_cm_id* id = nullptr;
    assert_ok(rdma_create_id(rdma_create_event_channel(), &id, nullptr, RDMA_PS_TCP));
    assert_ok(rdma_bind_addr(id, SocketAddress{address_a(), port}));
    assert_ok(rdma_listen(id, 8));
}

}  // namespace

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
    fork_a_helper();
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

TEST(zero_copy_and_splice_are_refused) {
    const Pair pair;
    const int on = 1;
    assert_errno(setsockopt(pair.client, SOL_SOCKET, SO_ZEROCOPY, &on, sizeof on), EOPNOTSUPP);
    int ends[2];
    assert_ok(pipe(ends));
    assert_errno(splice(pair.server, nullptr, ends[1], nullptr, 1, 0), EINVAL);
}

TEST(a_blocking_receive_waits_for_its_low_water_mark) {
    const Pair pair;
    set_int_option(pair.server, SOL_SOCKET, SO_RCVLOWAT, 4);
    const auto await_unread = [&](int bytes) {
        assert_true(eventually([&] {
            int unread = -1;
            assert_ok(ioctl(pair.server, FIONREAD, &unread));
            return unread == bytes;
        }));
    };
    put(pair.client, "ab");
    await_unread(2);
    std::thread rest{[&] {
        await_unread(0);  // the reader has taken these, and now naps too briefly to be seen asleep
        put(pair.client, "cd");
    }};
    char text[8];
    assert_int_equal(read(pair.server, text, sizeof text), 4);
    rest.join();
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

TEST(our_descriptors_leave_the_low_numbers_to_the_program) {
    skip_under_thread_sanitizer("that holds for programs with one thread, and the sanitizer starts another");
    const int lowest = dup(0);
    close(lowest);
    const int listener = listen_on(fresh_port());
    assert_int_equal(listener, lowest);
    assert_int_equal(dup(0), lowest + 1);
}

TEST(queue_sizes_come_from_the_environment) {
    setenv("RS_SQ_SIZE", "100", 1);
    setenv("RS_RQ_SIZE", "200", 1);
    setenv("RS_INLINE", "32", 1);
    const int fresh = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(int_option(fresh, SOL_RDMA, RDMA_INLINE), 32);
    set_int_option(fresh, SOL_RDMA, RDMA_SQSIZE, 50);
    assert_int_equal(int_option(fresh, SOL_RDMA, RDMA_SQSIZE), 50);
    const Pair pair;
    assert_int_equal(int_option(pair.client, SOL_RDMA, RDMA_SQSIZE), 100);
    assert_int_equal(int_option(pair.server, SOL_RDMA, RDMA_RQSIZE), 200);
}

TEST(a_socket_keeps_the_network_namespace_of_its_creation) {
    SocketAddress address{address_a(), fresh_port()};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    assert_ok(unshare(CLONE_NEWNET));
    assert_ok(bind(listener, address, address.length));
    assert_ok(listen(listener, 1));
    std::thread connecting{[&] { assert_ok(connect(client, address, address.length)); }};
    const int server = accept_from(listener);
    connecting.join();
    assert_true(uses_rdma(client));
    put(client, "x");
    assert_true(get(server, 1) == "x");
}

}  // namespace hawser::test
