#include "support/guest.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>

#include "support/sanitizer.hpp"
#include "support/test.hpp"

namespace hawser::test {
namespace {

const char* setting_or(const char* name, const char* fallback) {
    const char* value = getenv(name);
    return value != nullptr ? value : fallback;
}

std::string read_all(FILE* file) {
    std::string text;
    char block[4096];
    for (size_t got = 0; (got = fread(block, 1, sizeof block, file)) > 0;) {
        text.append(block, got);
    }
    return text;
}

// Mapped before the first fork, so that all tests of a program count together.
auto* const ports_taken = static_cast<std::atomic<unsigned>*>(
    mmap(nullptr, sizeof(unsigned), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));

}  // namespace

// Not with a stream, which throws if the thread ends between the open and the read.
bool thread_sleeps(pid_t thread) {
    std::array<char, 256> status{};
    const int fd =
        open(("/proc/self/task/" + std::to_string(thread) + "/stat").c_str(), O_RDONLY | O_CLOEXEC);
    const bool asleep = read(fd, status.data(), status.size() - 1) > 0 &&
                        std::string_view{status.data()}.find(") S ") != std::string_view::npos;
    close(fd);
    return asleep;
}

void let_a_reply_arrive() {
    usleep(50'000);
}

bool on_iwarp() {
    return strcmp(setting_or("HAWSER_FABRIC", ""), "iwarp") == 0;
}

bool on_real_devices() {
    return strcmp(setting_or("HOSTS", ""), "real") == 0;
}

void need_the_guest() {
    if (on_real_devices()) {
        skip_test("it needs the test guest's own network");
    }
}

const char* address_a() {
    return setting_or("TEST_ADDRESS_A", "192.0.2.1");
}

const char* address_b() {
    return on_iwarp() ? address_a() : setting_or("TEST_ADDRESS_B", "192.0.2.2");
}

SocketAddress::SocketAddress(const char* numeric_host, uint16_t port) {
    addrinfo hints{};
    hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
    addrinfo* found = nullptr;
    assert_int_equal(getaddrinfo(numeric_host, std::to_string(port).c_str(), &hints, &found), 0);
    length = found->ai_addrlen;
    memcpy(&storage, found->ai_addr, length);
    freeaddrinfo(found);
}

uint16_t fresh_port() {
    return static_cast<uint16_t>(20000 + ((*ports_taken)++ % 10000));
}

std::string shell(const std::string& command) {
    FILE* pipe = popen(command.c_str(), "re");
    assert_non_null(pipe);
    std::string output = read_all(pipe);
    if (pclose(pipe) != 0) {
        fail_test("`%s` failed: %s", command.c_str(), output.c_str());
    }
    return output;
}

void replug(const std::string& device) {
    shell("rdma link delete " + device + " && rdma link add " + device + " type " + device.substr(0, 3) +
          " netdev veth" + device.substr(3));
}

void without_threads(const std::function<void()>& body) {
    rlimit usual{};
    assert_ok(getrlimit(RLIMIT_NPROC, &usual));
    const rlimit none{0, usual.rlim_max};
    assert_ok(setrlimit(RLIMIT_NPROC, &none));
    body();
    assert_ok(setrlimit(RLIMIT_NPROC, &usual));
}

long device_counter(const char* name) {
    return std::stol(shell(std::string{"cat /sys/class/infiniband/*/ports/1/hw_counters/"} + name +
                           " | awk '{ sum += $1 } END { if (NR) print sum }'"));
}

int open_descriptors() {
    DIR* folder = opendir("/proc/self/fd");
    assert_non_null(folder);
    int count = 0;
    while (const dirent* entry = readdir(folder)) {
        count += entry->d_name[0] != '.' ? 1 : 0;
    }
    closedir(folder);
    return count - 1;
}

int kernel_resources(const char* kind) {
    const std::string listing = shell(std::string{"rdma resource show "} + kind);
    const std::string_view label = " pid ";
    int count = 0;
    for (size_t at = listing.find(label); at != std::string::npos; at = listing.find(label, at + 1)) {
        // The kernel names the thread that made it.
        const long thread = std::strtol(&listing[at + label.size()], nullptr, 10);
        count += access(("/proc/self/task/" + std::to_string(thread)).c_str(), F_OK) == 0 ? 1 : 0;
    }
    return count;
}

std::string stderr_of(const std::function<void()>& body) {
    const int saved = dup(STDERR_FILENO);
    FILE* capture = fdopen(memfd_create("stderr", MFD_CLOEXEC), "r");
    dup2(fileno(capture), STDERR_FILENO);
    // A failed assertion would be lost with the rest.
    const auto usual = std::signal(SIGABRT, [](int) {
        off_t from = std::max<off_t>(lseek(STDERR_FILENO, 0, SEEK_END) - 2000, 0);
        sendfile(STDOUT_FILENO, STDERR_FILENO, &from, 2000);
    });
    body();
    std::signal(SIGABRT, usual);
    dup2(saved, STDERR_FILENO);
    close(saved);
    fseek(capture, 0, SEEK_SET);
    std::string text = read_all(capture);
    fclose(capture);
    return text;
}

bool eventually(const std::function<bool()>& condition, std::chrono::milliseconds limit) {
    const Stopwatch watch;
    for (long began = 0; !condition(); began = watch.milliseconds()) {
        if (began > limit.count()) {  // one slow try is not the last
            return false;
        }
        usleep(5000);
    }
    return true;
}

long Stopwatch::milliseconds() const {
    return static_cast<long>((std::chrono::steady_clock::now() - start_) / std::chrono::milliseconds{1});
}

Child::Child(const std::function<void()>& body) : pid_(fork_at_a_quiet_moment()) {
    assert_ok(pid_);
    if (pid_ == 0) {
        body();
        exit(0);
    }
}

Child::~Child() {
    kill();
}

void Child::signal(int number) const {
    assert_true(pid_ > 0);
    assert_ok(::kill(pid_, number));
}

bool Child::has_ended() const {
    siginfo_t ended{};
    assert_ok(waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT));
    return ended.si_pid != 0;
}

void Child::stop() const {
    signal(SIGSTOP);
    siginfo_t found{};
    assert_ok(waitid(P_PID, pid_, &found, WSTOPPED | WNOWAIT));
}

void Child::kill() {
    if (pid_ > 0) {
        ::kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
        pid_ = 0;
    }
}

void Child::join() {
    int status = 0;
    assert_int_equal(TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0)), pid_);
    pid_ = 0;
    assert_int_equal(status, 0);
}

void fork_a_helper() {
    Child{[] { _exit(0); }}.join();
}

void during_next_fork(const std::function<void()>& body) {
    static std::function<void()> waiting;
    waiting = body;
    const auto run = [] {
        if (const auto once = std::exchange(waiting, nullptr)) {
            std::thread{once}.join();
        }
    };
    assert_int_equal(pthread_atfork(run, nullptr, nullptr), 0);
}

Baton::Baton() : fd_(eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC)) {
    assert_ok(fd_);
}

Baton::~Baton() {
    close(fd_);
}

void Baton::post() const {
    assert_ok(eventfd_write(fd_, 1));
}

bool Baton::is_posted() const {
    pollfd posted{fd_, POLLIN, 0};
    return poll(&posted, 1, 0) == 1;
}

void Baton::wait() const {
    eventfd_t value = 0;
    assert_ok(TEMP_FAILURE_RETRY(eventfd_read(fd_, &value)));
}

}  // namespace hawser::test
