// What is not RDMA behaves as it does without the preload. These run with and without devices.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <mutex>
#include <optional>
#include <thread>

#include "kernel/preload/sockets.hpp"
#include "support/sanitizer.hpp"

namespace hawser::test {
namespace {

bool has_rdma() {
    return access("/dev/infiniband/rdma_cm", F_OK) == 0;
}

// With devices, ordinary descriptors are tested beside a live RDMA connection.
std::optional<Pair> rdma_if_any() {
    return has_rdma() ? std::optional<Pair>{std::in_place} : std::nullopt;
}

int quiet_pipe[2];
int quiet_set;
std::atomic<pid_t> blocked_task{0};
std::atomic<int> handled{0};

void use_ordinary_descriptors(int /*signal*/) {
    const int saved = errno;
    char byte = 0;
    const int copy = dup(quiet_pipe[1]);
    pollfd entry{quiet_pipe[0], POLLIN, 0};
    epoll_event event{};
    if (write(copy, "x", 1) == 1 && poll(&entry, 1, 0) == 1 && epoll_wait(quiet_set, &event, 1, 0) == 1 &&
        read(quiet_pipe[0], &byte, 1) == 1 && close(copy) == 0) {
        ++handled;
    } else {
        abort();
    }
    errno = saved;
}

void open_quiet_descriptors() {
    assert_ok(pipe(quiet_pipe));
    quiet_set = epoll_create1(0);
    epoll_event event{EPOLLIN, {}};
    assert_ok(epoll_ctl(quiet_set, EPOLL_CTL_ADD, quiet_pipe[0], &event));
}

}  // namespace

TEST(the_preload_is_loaded_with_our_librdmacm) {
    Dl_info found{};
    assert_int_not_equal(dladdr(dlsym(RTLD_DEFAULT, "accept4"), &found), 0);
    assert_contains(found.dli_fname, "librspreload.so");
    assert_non_null(dlsym(RTLD_DEFAULT, "hawser_rppoll"));
}

TEST(select_sees_a_pipes_hang_up) {
    [[maybe_unused]] const auto pair = rdma_if_any();
    int ends[2];
    assert_ok(pipe(ends));
    close(ends[1]);
    fd_set readable;
    FD_ZERO(&readable);
    FD_SET(ends[0], &readable);
    assert_int_equal(select(ends[0] + 1, &readable, nullptr, nullptr, nullptr), 1);
}

TEST(errors_are_the_kernels_and_success_keeps_errno) {
    [[maybe_unused]] const auto pair = rdma_if_any();
    char byte = 0;
    epoll_event event{};
    assert_errno(read(-1, &byte, 1), EBADF);
    assert_errno(close(12345), EBADF);
    assert_errno(dup2(12345, 12346), EBADF);
    assert_errno(listen(STDIN_FILENO, 1), ENOTSOCK);
    assert_errno(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
    assert_errno(epoll_wait(STDIN_FILENO, &event, 1, 0), EINVAL);
    assert_errno(epoll_wait(epoll_create1(0), &event, 0, 0), EINVAL);
    assert_errno(execl("/no/such/program", "x", nullptr), ENOENT);
    errno = EDOM;
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(events_of(fd, POLLOUT, 0), POLLOUT | POLLHUP);
    assert_ok(close(fd));
    assert_int_equal(errno, EDOM);
}

TEST(listed_exec_passes_arguments_and_environment) {
    const char* environment[] = {"WORD=seven", nullptr};
    Child{[&] {
        execle("/bin/sh", "sh", "-c", "test \"$WORD $0 $1\" = 'seven a b'", "a", "b", nullptr, environment);
        abort();
    }}.join();
}

TEST(blocking_calls_can_be_cancelled) {
    [[maybe_unused]] const auto pair = rdma_if_any();
    open_quiet_descriptors();
    using Call = long (*)();
    static char byte;
    static epoll_event event;
    for (Call call : std::initializer_list<Call>{
             []() -> long { return read(quiet_pipe[0], &byte, 1); },
             []() -> long { return poll(nullptr, 0, -1); },
             []() -> long { return select(0, nullptr, nullptr, nullptr, nullptr); },
             []() -> long { return epoll_wait(quiet_set, &event, 1, -1); },
             []() -> long {
                 return accept(listen_on(0, is_rsocket_way() ? address_a() : "127.0.0.1"), nullptr, nullptr);
             },
         }) {
        blocked_task = 0;
        const auto body = [](void* function) -> void* {
            blocked_task = gettid();
            (*static_cast<Call*>(function))();
            return nullptr;
        };
        pthread_t thread{};
        assert_int_equal(pthread_create(&thread, nullptr, body, &call), 0);
        assert_true(eventually([] { return blocked_task != 0; }));
        await_sleep(blocked_task);
        pthread_cancel(thread);
        void* result = nullptr;
        pthread_join(thread, &result);
        assert_ptr_equal(result, PTHREAD_CANCELED);
    }
}

TEST(signal_handlers_can_use_ordinary_descriptors_at_any_moment) {
    [[maybe_unused]] const auto pair = rdma_if_any();
    open_quiet_descriptors();
    struct sigaction restart{};  // ThreadSanitizer's signal() leaves out SA_RESTART
    restart.sa_handler = use_ordinary_descriptors;
    restart.sa_flags = SA_RESTART;
    assert_ok(sigaction(SIGALRM, &restart, nullptr));
    const itimerval often{{0, 3000}, {0, 3000}};
    assert_ok(setitimer(ITIMER_REAL, &often, nullptr));
    while (handled < 200) {
        assert_ok(close(socket(AF_INET, SOCK_STREAM, 0)));
        if (pair) {
            put(pair->client, "x");
            assert_true(get(pair->server, 1) == "x");
        }
    }
    signal(SIGALRM, SIG_IGN);
}

// Libraries lock a mutex of their own before a fork, and make socket calls under it.
TEST(a_fork_holds_nothing_that_another_librarys_lock_holder_needs) {
    if (is_rsocket_way()) {
        skip_test("the rsocket way holds its lock across a fork");
    }
    skip_under_thread_sanitizer("the sanitizer takes the parent's thread for a leak in the child");
    static std::mutex library_mutex;
    static const Baton forking;
    assert_int_equal(
        pthread_atfork([] { forking.post(), library_mutex.lock(); }, [] { library_mutex.unlock(); }, nullptr),
        0);
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    const Baton locked;
    const std::jthread holder{[&] {
        const std::lock_guard lock{library_mutex};
        locked.post();
        forking.wait();
        assert_ok(close(fd));
        assert_ok(dup2(socket(AF_INET, SOCK_STREAM, 0), fd));
    }};
    locked.wait();
    fork_a_helper();
}

TEST(without_a_device_there_is_no_thread_and_no_descriptor_of_ours) {
    if (has_rdma()) {
        skip_test("this host has RDMA");
    }
    unsetenv("HAWSER_PRELOAD");
    const int before = open_descriptors();
    const int listener = listen_on(0, "127.0.0.1");
    SocketAddress address{"127.0.0.1", 0};
    assert_ok(getsockname(listener, address, &address.length));
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    assert_ok(connect(client, address, address.length));
    assert_stays_on_tcp(client, accept_from(listener));
    assert_int_equal(open_descriptors(), before + 3);
    skip_under_thread_sanitizer("the sanitizer starts a thread itself");
    assert_string_equal(shell("ls /proc/$PPID/task | wc -l").c_str(), "1\n");
}

TEST(mandatory_rdma_refuses_what_only_tcp_could_do) {
    setenv("HAWSER_PRELOAD", "require", 1);
    SocketAddress address{"127.0.0.1", 0};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_ok(bind(listener, address, address.length));
    assert_errno(listen(listener, 1), EADDRNOTAVAIL);
    assert_ok(getsockname(listener, address, &address.length));
    assert_errno(connect(socket(AF_INET, SOCK_STREAM, 0), address, address.length), ENETUNREACH);
}

TEST(bad_settings_are_named) {
    setenv("HAWSER_PRELOAD", "required", 1);
    setenv("RS_SQ_SIZE", "12k", 1);
    setenv("HAWSER_PRELOAD_CONFIG", "/no/such/file", 1);
    setenv("HAWSER_LOG", "error", 1);
    const std::string log = stderr_of([] { assert_ok(socket(AF_INET, SOCK_STREAM, 0)); });
    assert_contains(log, "HAWSER_PRELOAD=required is not prefer, require or off");
    assert_contains(log, "RS_SQ_SIZE=12k");
    assert_contains(log, "/no/such/file can't be read, so it selects no program: No such file");
}

}  // namespace hawser::test
