// Sockets for tests that run under the preload.
#pragma once

#include <poll.h>

#include <string>

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::test {

constexpr int long_wait = 20000;  // milliseconds

// Whether the program sees a connection where the kernel sees none.
bool uses_rdma(int fd);

int listen_on(uint16_t port, const char* host = address_a());
int connect_to(uint16_t port, const char* host = address_a());
int start_connecting(uint16_t port, const char* host = address_a());  // non-blocking
int accept_from(int listener);

// These go round the preload, as a program without it would.
int plain_listen_on(uint16_t port);
int plain_connect_to(uint16_t port);

// An RDMA connection within this process.
struct Pair {
    Pair();

    uint16_t port = fresh_port();
    int listener;
    int client;
    int server;
};

void put(int fd, const std::string& text);
std::string get(int fd, size_t size);  // fewer bytes only at the end of the stream
std::string get_all(int fd);
std::string pattern(size_t size);

short events_of(int fd, short events, int timeout = long_wait);
int int_option(int fd, int level, int name);
void set_int_option(int fd, int level, int name, int value);
bool rdma_listens_on(uint16_t port);

// Until the thread or process sleeps in a system call.
void await_sleep(pid_t task);

void become_nobody();

}  // namespace hawser::test
