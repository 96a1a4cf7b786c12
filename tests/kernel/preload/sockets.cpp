#include "kernel/preload/sockets.hpp"

#include <fcntl.h>
#include <grp.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>

#include "support/sanitizer.hpp"

namespace hawser::test {

namespace {

constexpr std::chrono::seconds time_to_move{30};

// An instrumented preload can't start in a program that has no sanitizer, such as the shell.
[[gnu::constructor]] void spare_other_programs() {
    if (TEST_IS_SANITIZED != 0) {
        unsetenv("LD_PRELOAD");
    }
}

uint64_t number_in(const std::string& path) {
    char text[32] = {};
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    assert_ok(read(file, text, sizeof text - 1));
    close(file);
    return std::stoull(text);
}

void exchange(int one, int other) {
    put(one, "?");
    assert_true(get(other, 1) == "?");
    put(other, "!");
    assert_true(get(one, 1) == "!");
}

}  // namespace

bool is_rsocket_way() {
    const char* setting = getenv("HAWSER_PRELOAD");
    return setting != nullptr && strcmp(setting, "require") == 0;
}

void reach_rdma(int one, int other) {
    for (const Stopwatch watch; !uses_rdma(one) || !uses_rdma(other); exchange(one, other)) {
        assert_true(std::chrono::milliseconds{watch.milliseconds()} < time_to_move);
    }
}

void ask_until_rdma(int fd) {
    const Stopwatch watch;
    do {
        assert_true(std::chrono::milliseconds{watch.milliseconds()} < time_to_move);
        put(fd, uses_rdma(fd) ? "R" : "T");
    } while (get(fd, 1) != "R");
}

void answer_until_rdma(int fd) {
    for (bool both = false; !both; put(fd, both ? "R" : "T")) {
        const std::string question = get(fd, 1);
        assert_true(question == "R" || question == "T");
        both = question == "R" && uses_rdma(fd);
    }
}

void assert_stays_on_tcp(int one, int other) {
    exchange(one, other);  // behind any bytes that are being sent again
    const uint64_t before = tcp_bytes_received(other);
    constexpr int rounds = 800;
    for (int round = 0; round < rounds; ++round) {
        exchange(one, other);
        usleep(round % 100 == 99 ? 30000 : 0);  // time for a keeper, if there is one
    }
    assert_int_equal(tcp_bytes_received(other) - before, rounds);
}

uint64_t rdma_packets() {
    usleep(20000);  // the kernel keeps these counts for 10 ms
    return number_in("/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts") +
           number_in("/sys/class/infiniband/rxe1/ports/1/hw_counters/sent_pkts");
}

uint64_t tcp_bytes_received(int fd) {
    std::array<uint64_t, 17> info{};  // up to tcpi_bytes_received
    socklen_t length = sizeof info;
    assert_ok(getsockopt(fd, IPPROTO_TCP, TCP_INFO, info.data(), &length));
    return info.back();
}

int thread_count() {
    struct stat tasks{};
    assert_ok(stat("/proc/self/task", &tasks));
    return static_cast<int>(tasks.st_nlink) - 2;
}

void pass_descriptor(int channel, int fd) {
    char byte = 0;
    iovec part{&byte, 1};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {};
    const msghdr message{nullptr, 0, &part, 1, control, sizeof control, 0};
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    *rights = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    assert_int_equal(sendmsg(channel, &message, 0), 1);
}

int take_descriptor(int channel) {
    int fd = -1;
    char byte = 0;
    iovec part{&byte, 1};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {};
    msghdr message{nullptr, 0, &part, 1, control, sizeof control, 0};
    assert_int_equal(recvmsg(channel, &message, 0), 1);
    memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof fd);
    return fd;
}

bool uses_rdma(int fd) {
    if (int depth = 0; !is_rsocket_way()) {
        socklen_t size = sizeof depth;
        const int saved = errno;
        const bool answered = getsockopt(fd, SOL_RDMA, RDMA_SQSIZE, &depth, &size) == 0;
        errno = saved;
        return answered;
    }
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

int connect_to(uint16_t port, const char* host, const char* from) {
    SocketAddress address{host, port};
    const int fd = socket(address.storage.ss_family, SOCK_STREAM, 0);
    if (from != nullptr) {
        SocketAddress own{from, 0};
        assert_ok(bind(fd, own, own.length));
    }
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

Pair::Pair(const char* server_host, const char* client_host)
    : listener(listen_on(port, server_host)),
      client(connect_to(port, server_host, client_host)),
      server(accept_from(listener)) {
    reach_rdma(client, server);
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

void use_config(const std::string& text) {
    const int file = memfd_create("preload_config", 0);
    put(file, text);
    setenv("HAWSER_PRELOAD_CONFIG", ("/proc/self/fd/" + std::to_string(file)).c_str(), 1);
}

}  // namespace hawser::test
