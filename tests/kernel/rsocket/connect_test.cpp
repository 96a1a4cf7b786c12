// Binding, connecting and accepting, on TCP and on rsockets.
#include <sys/resource.h>

#include <cstring>
#include <vector>

#include "sockets.hpp"

using namespace hawser::test;

TEST_BOTH(misuse_gives_the_usual_errors) {
    char byte = 0;
    assert_errno(s.socket(12345, SOCK_STREAM, 0), EAFNOSUPPORT);
    assert_errno(s.socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
    for (const int bad : {-1, 999, INT32_MAX}) {
        assert_errno(s.close(bad), EBADF);
        assert_errno(s.read(bad, &byte, 1), EBADF);
        assert_errno(s.write(bad, &byte, 1), EBADF);
        assert_errno(s.listen(bad, 1), EBADF);
    }
    const int fd = s.stream();
    SocketAddress address{address_a(), fresh_port()};
    assert_errno(s.read(fd, &byte, 1), ENOTCONN);
    assert_errno(s.write(fd, &byte, 1), EPIPE);
    assert_errno(s.accept(fd, nullptr, nullptr), EINVAL);
    assert_errno(s.getpeername(fd, address, &address.length), ENOTCONN);
    assert_int_equal(s.events(fd), POLLOUT | POLLHUP);
    assert_errno(s.bind(fd, address, 4), EINVAL);
    assert_ok(s.bind(fd, address, address.length));
    assert_errno(s.bind(fd, address, address.length), EINVAL);
    assert_errno(s.bind(s.stream(), address, address.length), EADDRINUSE);
    assert_errno(s.shutdown(fd, SHUT_RDWR), ENOTCONN);
    assert_ok(s.close(fd));
    assert_errno(s.close(fd), EBADF);
}

static void check_names(const Sockets& s, const char* host) {
    const Listener door = s.listener(host);
    const int client = s.connected(door.address);
    SocketAddress seen{"::", 0};
    seen.length = sizeof seen.storage;
    const int server = s.accept(door.fd, seen, &seen.length);
    assert_int_equal(seen.length, door.address.length);
    assert_memory_equal(&seen.storage, s.name_of(client).operator sockaddr*(), seen.length);
    assert_memory_equal(&door.address.storage, s.name_of(server).operator sockaddr*(), seen.length);
    assert_ok(s.getpeername(client, seen, &seen.length));
    assert_memory_equal(&door.address.storage, &seen.storage, seen.length);

    std::string cut(8, '.');
    socklen_t length = 4;
    assert_ok(s.getsockname(server, reinterpret_cast<sockaddr*>(cut.data()), &length));
    assert_int_equal(length, door.address.length);
    assert_bytes(cut.substr(4), "....");
}

TEST_BOTH(both_ends_know_their_names) {
    check_names(s, address_a());
    check_names(s, "2001:db8::1");
}

TEST_BOTH(an_unbound_listener_gets_a_port) {
    const int fd = s.stream();
    assert_ok(s.listen(fd, 1));
    assert_ok(s.listen(fd, 2));
    assert_int_equal(s.get(fd, SOL_SOCKET, SO_ACCEPTCONN), 1);
    const uint16_t port =
        ntohs(reinterpret_cast<sockaddr_in&>(s.name_of(fd).operator sockaddr*()[0]).sin_port);
    s.put(s.connected({address_a(), port}), "x");
    assert_bytes(s.take(s.accept(fd, nullptr, nullptr), 1), "x");
}

TEST_BOTH(an_ipv6_socket_reaches_an_ipv4_listener) {
    Listener door = s.listener();
    const uint16_t port = ntohs(reinterpret_cast<sockaddr_in&>(door.address.storage).sin_port);
    const int client = s.connected({(std::string{"::ffff:"} + address_a()).c_str(), port});
    assert_int_equal(s.name_of(client).storage.ss_family, AF_INET6);
    s.put(client, "x");
    assert_bytes(s.take(s.accepted(door), 1), "x");
}

TEST_BOTH(a_refused_socket_can_try_again) {
    SocketAddress nobody{address_a(), fresh_port()};
    const int fd = s.stream();
    assert_errno(s.connect(fd, nobody, nobody.length), ECONNREFUSED);
    Listener door = s.listener();
    assert_ok(s.connect(fd, door.address, door.address.length));
    assert_errno(s.connect(fd, door.address, door.address.length), EISCONN);
    assert_errno(s.listen(fd, 1), EINVAL);
}

TEST_BOTH(a_nonblocking_connect_reports_through_poll) {
    Listener door = s.listener();
    const int fd = s.stream(SOCK_NONBLOCK);
    assert_errno(s.connect(fd, door.address, door.address.length), EINPROGRESS);
    assert_int_equal(s.await(fd, POLLIN | POLLOUT), POLLOUT);
    assert_int_equal(s.get(fd, SOL_SOCKET, SO_ERROR), 0);
    assert_ok(s.connect(fd, door.address, door.address.length));
    assert_errno(s.connect(fd, door.address, door.address.length), EISCONN);

    SocketAddress nobody{address_a(), fresh_port()};
    const int refused = s.stream(SOCK_NONBLOCK);
    assert_errno(s.connect(refused, nobody, nobody.length), EINPROGRESS);
    assert_int_equal(s.await(refused, POLLIN | POLLOUT), POLLIN | POLLOUT | POLLERR | POLLHUP);
    assert_int_equal(s.get(refused, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    assert_int_equal(s.get(refused, SOL_SOCKET, SO_ERROR), 0);
}

TEST_BOTH(connections_wait_for_accept_with_their_data) {
    const Listener door = s.listener();
    assert_ok(s.fcntl(door.fd, F_SETFL, O_NONBLOCK));
    s.set(door.fd, IPPROTO_TCP, TCP_NODELAY, 1);
    assert_errno(s.accept(door.fd, nullptr, nullptr), EAGAIN);
    for (const char* text : {"a", "b", "c"}) {
        const int fd = s.connected(door.address);
        s.put(fd, text);
        assert_ok(s.close(fd));
    }
    for (const char* text : {"a", "b", "c"}) {
        assert_int_equal(s.await(door.fd, POLLIN | POLLOUT), POLLIN);
        const int fd = s.accepted(door);
        assert_int_equal(s.fcntl(fd, F_GETFL), O_RDWR);
        assert_int_equal(s.get(fd, IPPROTO_TCP, TCP_NODELAY), 1);
        assert_bytes(s.take_rest(fd), text);
    }
    assert_int_equal(s.events(door.fd), 0);
}

TEST_BOTH(a_server_may_speak_first) {
    const Listener door = s.listener();
    const std::jthread server{[&] {
        for (int i = 0; i < 10; ++i) {
            const int fd = s.accepted(door);
            s.put(fd, "welcome");
            assert_ok(s.close(fd));
        }
    }};
    for (int i = 0; i < 10; ++i) {
        const int fd = s.connected(door.address);
        assert_bytes(s.take_rest(fd), "welcome");
        assert_ok(s.close(fd));
    }
}

TEST_BOTH(eight_threads_accept_at_once) {
    const Listener door = s.listener();
    std::vector<std::jthread> acceptors(8);
    for (std::jthread& acceptor : acceptors) {
        acceptor = std::jthread{[&] { s.put(s.accepted(door), "x"); }};
    }
    for (size_t i = 0; i < acceptors.size(); ++i) {
        assert_bytes(s.take(s.connected(door.address), 1), "x");
    }
}

TEST_BOTH(accept_times_out_and_ends_on_shutdown) {
    const Listener door = s.listener();
    s.set(door.fd, SOL_SOCKET, SO_RCVTIMEO, timeval{0, 50000});
    assert_errno(s.accept(door.fd, nullptr, nullptr), EAGAIN);
    s.set(door.fd, SOL_SOCKET, SO_RCVTIMEO, timeval{});
    const Blocked acceptor{[&] { assert_errno(s.accept(door.fd, nullptr, nullptr), EINVAL); }};
    assert_ok(s.shutdown(door.fd, SHUT_RDWR));
}

TEST_BOTH(closing_a_listener_resets_its_queue_and_frees_its_port) {
    Listener door = s.listener();
    const int client = s.connected(door.address);
    assert_int_equal(s.await(door.fd, POLLIN), POLLIN);
    assert_ok(s.close(door.fd));
    char byte = 0;
    assert_errno(s.read(client, &byte, 1), ECONNRESET);
    const int again = s.stream();
    s.set(again, SOL_SOCKET, SO_REUSEADDR, 1);
    assert_ok(s.bind(again, door.address, door.address.length));
    assert_ok(s.listen(again, 1));
}

TEST_BOTH(a_connection_waits_while_descriptors_run_out) {
    const Listener door = s.listener();
    s.put(s.connected(door.address), "x");
    assert_int_equal(s.await(door.fd, POLLIN), POLLIN);
    rlimit limit{};
    assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
    const rlimit none{3, limit.rlim_max};
    assert_ok(setrlimit(RLIMIT_NOFILE, &none));
    assert_errno(s.accept(door.fd, nullptr, nullptr), EMFILE);
    assert_errno(s.socket(AF_INET, SOCK_STREAM, 0), EMFILE);
    assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
    assert_bytes(s.take(s.accepted(door), 1), "x");
}
