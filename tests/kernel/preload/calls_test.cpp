// The calls that programs make on a connection that RDMA carries. These run in both ways.
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>

#include "kernel/preload/sockets.hpp"
#include "support/sanitizer.hpp"

extern "C" {
ssize_t __read_chk(int, void*, size_t, size_t);
ssize_t __recv_chk(int, void*, size_t, size_t, int);
ssize_t __recvfrom_chk(int, void*, size_t, size_t, int, sockaddr*, socklen_t*);
int __poll_chk(pollfd*, nfds_t, int, size_t);
int __ppoll_chk(pollfd*, nfds_t, const timespec*, const sigset_t*, size_t);
}

namespace hawser::test {
namespace {

std::string name_from(int (*query)(int, sockaddr*, socklen_t*), int fd) {
    sockaddr_storage name{};
    socklen_t length = sizeof name;
    assert_ok(query(fd, reinterpret_cast<sockaddr*>(&name), &length));
    char host[NI_MAXHOST];
    char port[NI_MAXSERV];
    assert_int_equal(getnameinfo(reinterpret_cast<sockaddr*>(&name), length, host, sizeof host, port,
                                 sizeof port, NI_NUMERICHOST | NI_NUMERICSERV),
                     0);
    return std::string{host} + " " + port;
}

std::atomic<int> signals_seen = 0;

void count_signal(int number, int flags) {
    struct sigaction action{};
    action.sa_handler = [](int) { ++signals_seen; };
    action.sa_flags = flags;
    assert_ok(sigaction(number, &action, nullptr));
}

}  // namespace

TEST(a_connection_looks_like_a_tcp_socket) {
    const Pair pair;
    struct stat status{};
    assert_ok(fstat(pair.server, &status));
    assert_true(S_ISSOCK(status.st_mode));
    assert_int_equal(int_option(pair.server, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
    assert_int_equal(int_option(pair.server, SOL_SOCKET, SO_PROTOCOL), IPPROTO_TCP);
    assert_int_equal(int_option(pair.listener, SOL_SOCKET, SO_ACCEPTCONN), 1);
    assert_true(name_from(getpeername, pair.client) == address_a() + (" " + std::to_string(pair.port)));
    assert_true(name_from(getpeername, pair.client) == name_from(getsockname, pair.server));
    assert_true(name_from(getsockname, pair.client) == name_from(getpeername, pair.server));
    SocketAddress address{address_a(), pair.port};
    assert_errno(connect(pair.client, address, address.length), EISCONN);
    assert_errno(listen(pair.client, 1), EINVAL);
    put(pair.client, "last");
    assert_ok(shutdown(pair.client, SHUT_WR));
    assert_true(get_all(pair.server) == "last");
}

TEST(ipv6_and_mapped_addresses) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port, "::");
    const std::string mapped = std::string{"::ffff:"} + address_a();
    for (const char* host : {address_a(), mapped.c_str(), "2001:db8::1"}) {
        const int client = connect_to(port, host);
        const int server = accept_from(listener);
        reach_rdma(client, server);
        assert_true(name_from(getpeername, client) == host + (" " + std::to_string(port)));
        assert_contains(name_from(getpeername, server), host == address_a() ? mapped : host);
    }
}

TEST(a_bound_client_keeps_its_address) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    const uint16_t own_port = fresh_port();
    SocketAddress own{address_b(), own_port};
    SocketAddress address{address_a(), port};
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    assert_ok(bind(client, own, own.length));
    assert_ok(connect(client, address, address.length));
    const int server = accept_from(listener);
    reach_rdma(client, server);
    assert_true(name_from(getpeername, server) == address_b() + (" " + std::to_string(own_port)));
}

TEST(accept4_sets_flags_and_accept_does_not) {
    const Pair pair;
    assert_int_equal(fcntl(pair.server, F_GETFD), 0);
    assert_int_equal(fcntl(pair.server, F_GETFL) & O_NONBLOCK, 0);
    const int client = connect_to(pair.port);
    assert_errno(accept4(pair.listener, nullptr, nullptr, 1), EINVAL);
    const int server = accept4(pair.listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    assert_int_equal(events_of(server, POLLIN, 0), 0);
    reach_rdma(client, server);
    assert_int_equal(fcntl(server, F_GETFD), FD_CLOEXEC);
    char byte = 0;
    assert_errno(read(server, &byte, 1), EAGAIN);
    assert_ok(fcntl(pair.listener, F_SETFL, O_NONBLOCK));
    assert_errno(accept(pair.listener, nullptr, nullptr), EAGAIN);
}

TEST(duplicates_share_a_connection_until_the_last_is_closed) {
    const Pair pair;
    const int copies[] = {dup(pair.client), dup2(pair.client, 200), dup3(pair.client, 201, O_CLOEXEC),
                          fcntl(pair.client, F_DUPFD, 300), fcntl64(pair.client, F_DUPFD_CLOEXEC, 60000)};
    assert_int_equal(dup2(pair.client, pair.client), pair.client);
    assert_ok(close(pair.client));
    for (const int copy : copies) {
        put(copy, "x");
        assert_true(get(pair.server, 1) == "x");
        assert_int_equal(events_of(pair.server, POLLIN, 0), 0);
        assert_ok(close(copy));
    }
    assert_true(get_all(pair.server).empty());
}

TEST(every_way_of_closing_ends_the_connection_and_frees_the_number) {
    const Pair pair;
    int ends[2];
    assert_ok(pipe(ends));
    void (*const ways[])(int) = {
        [](int fd) { assert_ok(syscall(SYS_close, fd)); },
        [](int fd) { assert_ok(fclose(fdopen(fd, "r"))); },
        [](int fd) { assert_ok(close_range(fd, fd, 0)); },
        [](int fd) { assert_ok(dup2(STDIN_FILENO, fd)); },
    };
    for (const auto way : ways) {
        const int client = connect_to(pair.port);
        const int server = accept_from(pair.listener);
        reach_rdma(client, server);
        way(client);
        assert_ok(syscall(SYS_dup3, ends[1], client, 0));
        put(client, "pipe");
        assert_true(get(ends[0], 4) == "pipe");
        assert_true(get_all(server).empty());
    }
}

TEST(closing_leaks_no_descriptor) {
    const Pair pair;
    const auto cycle = [&] {
        const int client = connect_to(pair.port);
        const int server = accept_from(pair.listener);
        reach_rdma(client, server);
        assert_ok(close(server));
        assert_ok(close(client));
    };
    cycle();
    const int before = open_descriptors();
    for (int round = 0; round < 10; ++round) {
        cycle();
    }
    assert_true(eventually([&] { return open_descriptors() <= before; }));
}

TEST(fcntl_and_ioctl) {
    const Pair pair;
    char bytes[8];
    int value = 1;
    assert_ok(ioctl(pair.server, FIONBIO, &value));
    assert_int_not_equal(fcntl(pair.server, F_GETFL) & O_NONBLOCK, 0);
    assert_errno(read(pair.server, bytes, 1), EAGAIN);
    assert_ok(fcntl64(pair.client, F_SETFL, O_NONBLOCK));
    assert_errno(read(pair.client, bytes, 1), EAGAIN);
    put(pair.client, "12345");
    assert_int_equal(events_of(pair.server, POLLIN), POLLIN);
    assert_ok(ioctl(pair.server, FIONREAD, &value));
    assert_int_equal(value, 5);
}

TEST(options_are_kept_inherited_and_obeyed) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    set_int_option(listener, IPPROTO_TCP, TCP_NODELAY, 1);
    set_int_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
    const int client = connect_to(port);
    const int server = accept_from(listener);
    reach_rdma(client, server);
    assert_int_equal(int_option(server, IPPROTO_TCP, TCP_NODELAY), 1);
    assert_int_equal(int_option(server, SOL_SOCKET, SO_KEEPALIVE), 1);
    for (const int name : {TCP_CORK, TCP_KEEPIDLE, TCP_KEEPCNT, TCP_USER_TIMEOUT, TCP_NOTSENT_LOWAT}) {
        set_int_option(client, IPPROTO_TCP, name, 1);
        assert_int_equal(int_option(client, IPPROTO_TCP, name), 1);
    }
    const int bad = -1;
    assert_errno(setsockopt(client, IPPROTO_TCP, TCP_KEEPIDLE, &bad, sizeof bad), EINVAL);
    const timeval brief{0, 50000};
    char byte = 0;
    assert_ok(setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief));
    assert_errno(read(server, &byte, 1), EAGAIN);
    assert_ok(setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief));
    assert_errno(accept(listener, nullptr, nullptr), EAGAIN);
}

TEST(sendfile_moves_its_offset_by_what_was_sent) {
    const Pair pair;
    const std::string content = pattern(700000);
    const int file = memfd_create("content", 0);
    put(file, content);
    assert_ok(fcntl(pair.server, F_SETFL, O_NONBLOCK));
    std::string received;
    std::thread reader{[&] { received = get_all(pair.client); }};
    off_t offset = 10;
    while (offset < static_cast<off_t>(content.size())) {
        assert_int_equal(events_of(pair.server, POLLOUT), POLLOUT);
        assert_true(sendfile(pair.server, file, &offset, 1 << 20) > 0 || errno == EAGAIN);
    }
    assert_int_equal(sendfile(pair.server, file, &offset, 1), 0);
    assert_ok(fcntl(pair.server, F_SETFL, 0));
    lseek(file, 3, SEEK_SET);
    assert_int_equal(sendfile(pair.server, file, nullptr, 4), 4);
    assert_int_equal(lseek(file, 0, SEEK_CUR), 7);
    close(pair.server);
    reader.join();
    assert_true(received == content.substr(10) + content.substr(3, 4));
}

// The signal comes when the call has long been under way. Its handler asks in vain for a restart.
static void interrupt_transfer(const std::function<void()>& transfer,
                               const std::function<void()>& peer_step) {
    signal(SIGUSR1, [](int) {});
    std::atomic<bool> returned = false;
    std::thread thread{[&] {
        transfer();
        returned = true;
    }};
    for (int step = 0; step < 50; ++step) {
        peer_step();
    }
    pthread_kill(thread.native_handle(), SIGUSR1);
    assert_true(eventually([&] { return returned.load(); }));
    thread.join();
}

TEST(a_signal_ends_a_long_sendfile) {
    const Pair pair;
    const int file = memfd_create("content", 0);
    constexpr ssize_t size = 1 << 30;
    assert_ok(ftruncate(file, size));
    interrupt_transfer(
        [&] { assert_in_range(sendfile(pair.server, file, nullptr, size), 50 << 14, size - 1); },
        [&] { get(pair.client, 1 << 14); });
}

TEST(a_signal_ends_a_long_recvmmsg) {
    const Pair pair;
    std::string space(1 << 14, 0);
    iovec part{space.data(), space.size()};
    std::vector<mmsghdr> messages(1000, mmsghdr{.msg_hdr = {.msg_iov = &part, .msg_iovlen = 1}});
    interrupt_transfer(
        [&] { assert_in_range(recvmmsg(pair.server, messages.data(), 1000, 0, nullptr), 1, 999); },
        [&] { put(pair.client, pattern(1 << 14)); });
}

TEST(sendmmsg_and_recvmmsg) {
    const Pair pair;
    char text[] = "abcdef";
    iovec parts[] = {{text, 2}, {text + 2, 4}, {text, 1}};
    mmsghdr messages[3] = {};
    for (size_t index = 0; index < 3; ++index) {
        messages[index].msg_hdr.msg_iov = &parts[index];
        messages[index].msg_hdr.msg_iovlen = 1;
    }
    assert_int_equal(sendmmsg(pair.client, messages, 2, 0), 2);
    assert_int_equal(messages[1].msg_len, 4);
    assert_int_equal(recv(pair.server, text, 6, MSG_PEEK | MSG_WAITALL), 6);
    memset(text, '-', 6);
    assert_int_equal(recvmmsg(pair.server, messages, 3, MSG_WAITFORONE, nullptr), 2);
    assert_string_equal(text, "abcdef");
}

TEST(fortified_calls) {
    const Pair pair;
    put(pair.client, "abc");
    pollfd entry{pair.server, POLLIN, 0};
    assert_int_equal(__poll_chk(&entry, 1, long_wait, sizeof entry), 1);
    assert_int_equal(__ppoll_chk(&entry, 1, nullptr, nullptr, sizeof entry), 1);
    assert_int_equal(entry.revents, POLLIN);
    char text[4] = {};
    assert_int_equal(__read_chk(pair.server, text, 1, 4), 1);
    assert_int_equal(__recv_chk(pair.server, text + 1, 1, 3, 0), 1);
    assert_int_equal(__recvfrom_chk(pair.server, text + 2, 1, 2, 0, nullptr, nullptr), 1);
    assert_string_equal(text, "abc");
}

TEST(sending_after_shutdown_raises_sigpipe) {
    const Pair pair;
    count_signal(SIGPIPE, 0);
    assert_ok(shutdown(pair.client, SHUT_WR));
    assert_errno(send(pair.client, "x", 1, MSG_NOSIGNAL), EPIPE);
    assert_int_equal(signals_seen, 0);
    assert_errno(write(pair.client, "x", 1), EPIPE);
    assert_int_equal(signals_seen, 1);
}

TEST(accept_restarts_only_for_handlers_that_ask) {
    skip_under_thread_sanitizer("the sanitizer runs no handler while the kernel restarts an accept");
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    count_signal(SIGUSR1, SA_RESTART);
    count_signal(SIGUSR2, 0);
    std::thread signaller{[sleeper = pthread_self()] {
        await_sleep(getpid());
        pthread_kill(sleeper, SIGUSR1);
        assert_true(eventually([] { return signals_seen == 1; }));
        await_sleep(getpid());
        pthread_kill(sleeper, SIGUSR2);
    }};
    assert_errno(accept(listener, nullptr, nullptr), EINTR);
    assert_int_equal(signals_seen, 2);
    signaller.join();
}

TEST(a_blocked_accept_ends_on_shutdown_and_on_cancellation) {
    static int listener = listen_on(fresh_port());
    static std::atomic<pid_t> task{0};
    const auto start = [] {
        task = 0;
        pthread_t thread{};
        const auto body = [](void*) -> void* {
            task = gettid();
            assert_errno(accept(listener, nullptr, nullptr), EINVAL);
            return nullptr;
        };
        assert_int_equal(pthread_create(&thread, nullptr, body, nullptr), 0);
        assert_true(eventually([] { return task != 0; }));
        await_sleep(task);
        return thread;
    };
    void* result = nullptr;
    const pthread_t cancelled = start();
    pthread_cancel(cancelled);
    pthread_join(cancelled, &result);
    assert_ptr_equal(result, PTHREAD_CANCELED);
    const pthread_t woken = start();
    assert_ok(shutdown(listener, SHUT_RDWR));
    pthread_join(woken, &result);
    assert_null(result);
}

TEST(stdio_streams_and_dprintf) {
    const Pair pair;
    FILE* out = fdopen(pair.client, "w");
    FILE* in = fdopen(pair.server, "r");
    assert_int_equal(fileno(out), pair.client);
    assert_int_equal(dprintf(pair.client, "line %d\n", 1), 7);
    fprintf(out, "line %d\n", 2);
    assert_int_equal(fclose(out), 0);
    char line[16];
    assert_string_equal(fgets(line, sizeof line, in), "line 1\n");
    assert_string_equal(fgets(line, sizeof line, in), "line 2\n");
    assert_null(fgets(line, sizeof line, in));
    assert_true(feof(in));
}

TEST(stdout_follows_dup2_and_is_flushed_at_exit) {
    const uint16_t port = fresh_port();
    const int listener = listen_on(port);
    Child client{[&] {
        const int fd = connect_to(port);
        ask_until_rdma(fd);
        assert_ok(dup2(fd, STDOUT_FILENO));
        printf("never flushed by %s", "the program");
    }};
    const int server = accept_from(listener);
    answer_until_rdma(server);
    assert_true(get_all(server) == "never flushed by the program");
    client.join();
}

TEST(a_child_uses_rdma_though_its_fork_began_before_the_first_socket) {
    int listener = -1;
    const uint16_t port = fresh_port();
    during_next_fork([&] { listener = listen_on(port); });
    Child{[] { assert_true(uses_rdma(Pair{}.client)); }}.join();
    Child client{[&] { ask_until_rdma(connect_to(port)); }};
    answer_until_rdma(accept_from(listener));
    client.join();
}

}  // namespace hawser::test
