// The test guest's addresses, and ways to look at a process and at the kernel.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace hawser::test {

const char* address_a();  // on the first device
const char* address_b();  // on the second; where there is only one, this is address_a()
bool on_iwarp();
bool on_real_devices();  // under tests/real/run

// Skips a test that assumes the guest's addresses and routes, or that no other program uses RDMA.
void need_the_guest();

struct SocketAddress {
    SocketAddress(const char* numeric_host, uint16_t port);
    operator sockaddr*() { return reinterpret_cast<sockaddr*>(&storage); }

    sockaddr_storage storage{};
    socklen_t length = 0;
};

// A port that no recent test has used.
uint16_t fresh_port();

// Runs a shell command, which must succeed, and returns what it printed.
std::string shell(const std::string& command);

// Removes siw0, rxe0 or rxe1, which waits for its users, and adds it again. Needs root.
void replug(const std::string& device);

// Runs the body while no thread can start. The limit doesn't bind root.
void without_threads(const std::function<void()>& body);

long device_counter(const char* name);  // summed over the devices

int open_descriptors();

bool thread_sleeps(pid_t thread);

// For a server that is about to be killed: the kernel drops a rejection that overtakes the reply.
void let_a_reply_arrive();

// What `rdma resource show KIND` lists for this process: "cm_id", "qp", "cq", "mr", "pd" or "ctx".
int kernel_resources(const char* kind);

// What the body writes to stderr.
std::string stderr_of(const std::function<void()>& body);

// Whether the condition comes true in time.
bool eventually(const std::function<bool()>& condition,
                std::chrono::milliseconds limit = std::chrono::seconds{10});

class Stopwatch {
public:
    [[nodiscard]] long milliseconds() const;

private:
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Runs a function in a forked process, which is killed if it outlives this object.
class Child {
public:
    explicit Child(const std::function<void()>& body);
    ~Child();
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;

    void signal(int number) const;
    void stop() const;  // SIGSTOP, and waits until it has taken effect
    void kill();        // SIGKILL, and waits for the end
    void join();        // it must end with status 0
    [[nodiscard]] bool has_ended() const;
    [[nodiscard]] pid_t pid() const { return pid_; }

private:
    pid_t pid_;
};

// Forks a child that ends at once. It skips the leak check, which would miss what the library's threads hold.
void fork_a_helper();

// Another thread runs the body between the start of this process's next fork and the making of the child.
void during_next_fork(const std::function<void()>& body);

// One side posts and the other waits, across threads or a fork.
class Baton {
public:
    Baton();
    ~Baton();
    Baton(const Baton&) = delete;
    Baton& operator=(const Baton&) = delete;

    void post() const;
    void wait() const;
    [[nodiscard]] bool is_posted() const;

private:
    int fd_;
};

}  // namespace hawser::test
