#include "kernel/preload/sockets.hpp"

#include <grp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>

namespace hawser::test {

bool uses_rdma(int fd) {
    sockaddr_storage peer{};
    socklen_t length = sizeof peer;
    assert_ok(getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &length));
    return syscall(SYS_getpeername, fd, &peer, &length) < 0;
}

int listen_on(uint16_t port, const char* host) {
    SocketAddress address{host, port};
    const int fd = socket(address.storage.ss_family, SOCK_STREAM, 0);
    set_int_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    assert_ok(bind(fd, address, address.length));
    assert_ok(listen(fd, 64));
    return fd;
}

int connect_to(uint16_t port, const char* host) {
    SocketAddress address{host, port};
    const int fd = socket(address.storage.ss_family, SOCK_STREAM, 0);
    assert_ok(connect(fd, address, address.length));
    return fd;
}

int start_connecting(uint16_t port, const char* host) {
    SocketAddress address{host, port};
    const int fd = socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_errno(connect(fd, address, address.length), EINPROGRESS);
    return fd;
}

int accept_from(int listener) {
    const int fd = accept(listener, nullptr, nullptr);
    assert_ok(fd);
    return fd;
}

int plain_listen_on(uint16_t port) {
    SocketAddress address{address_a(), port};
    const auto fd = static_cast<int>(syscall(SYS_socket, AF_INET, SOCK_STREAM, 0));
    assert_ok(bind(fd, address, address.length));
    assert_ok(syscall(SYS_listen, fd, 64));
    return fd;
}

int plain_connect_to(uint16_t port) {
    SocketAddress address{address_a(), port};
    const auto fd = static_cast<int>(syscall(SYS_socket, AF_INET, SOCK_STREAM, 0));
    assert_ok(connect(fd, address, address.length));
    return fd;
}

Pair::Pair() : listener(listen_on(port)), client(connect_to(port)), server(accept_from(listener)) {
    assert_true(uses_rdma(client));
    assert_true(uses_rdma(server));
}

void put(int fd, const std::string& text) {
    const ssize_t wrote = write(fd, text.data(), text.size());
    assert_ok(wrote);
    assert_int_equal(wrote, text.size());
}

std::string get(int fd, size_t size) {
    std::string text;
    for (char block[16384]; text.size() < size;) {
        const ssize_t got = read(fd, block, std::min(sizeof block, size - text.size()));
        if (got < 0 && errno == EAGAIN) {
            assert_int_not_equal(events_of(fd, POLLIN), 0);
            continue;
        }
        assert_ok(got);
        if (got == 0) {
            break;
        }
        text.append(block, got);
    }
    return text;
}

std::string get_all(int fd) {
    return get(fd, SIZE_MAX);
}

std::string pattern(size_t size) {
    std::string text(size, '\0');
    for (size_t index = 0; index < size; ++index) {
        text[index] = static_cast<char>((index * 7) + (index / 251));
    }
    return text;
}

short events_of(int fd, short events, int timeout) {
    pollfd entry{fd, events, 0};
    assert_ok(poll(&entry, 1, timeout));
    return entry.revents;
}

int int_option(int fd, int level, int name) {
    int value = -1;
    socklen_t length = sizeof value;
    assert_ok(getsockopt(fd, level, name, &value, &length));
    return value;
}

void set_int_option(int fd, int level, int name, int value) {
    assert_ok(setsockopt(fd, level, name, &value, sizeof value));
}

bool rdma_listens_on(uint16_t port) {
    const std::string listeners = shell("rdma resource show cm_id state LISTEN");
    return listeners.find(":" + std::to_string(port) + " ") != std::string::npos;
}

void await_sleep(pid_t task) {
    const std::string path = "/proc/" + std::to_string(task) + "/stat";
    int in_a_row = 0;
    assert_true(eventually([&] {
        FILE* file = fopen(path.c_str(), "re");
        assert_non_null(file);
        char state = 0;
        assert_int_equal(fscanf(file, "%*d (%*[^)]) %c", &state), 1);
        fclose(file);
        in_a_row = state == 'S' ? in_a_row + 1 : 0;
        return in_a_row == 10;
    }));
}

void become_nobody() {
    if (geteuid() != 0) {
        skip_test("needs root, to drop it");
    }
    assert_ok(setgroups(0, nullptr));
    assert_ok(setgid(65534));
    assert_ok(setuid(65534));
}

}  // namespace hawser::test
