// Sockets for tests that run under the preload.
#pragma once

#include <poll.h>

#include <string>

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::test {

constexpr int long_wait = 20000;  // milliseconds

// Whether the tests run under HAWSER_PRELOAD=require.
bool is_rsocket_way();

// Whether what the socket sends now goes over RDMA.
bool uses_rdma(int fd);

// Both ends exchange bytes until both use RDMA. An end in another process calls answer_until_rdma().
void reach_rdma(int one, int other);
void ask_until_rdma(int fd);
void answer_until_rdma(int fd);

// Exchanges far more than makes a connection busy, and checks that it stays on TCP all the while.
void assert_stays_on_tcp(int one, int other);

// What both devices have sent, and what has come to this socket over TCP.
uint64_t rdma_packets();
uint64_t tcp_bytes_received(int fd);

int thread_count();
void pass_descriptor(int channel, int fd);
int take_descriptor(int channel);

int listen_on(uint16_t port, const char* host = address_a());
int connect_to(uint16_t port, const char* host = address_a(), const char* from = nullptr);
int start_connecting(uint16_t port, const char* host = address_a());  // non-blocking
int accept_from(int listener);

// These go round the preload, as a program without it would.
int plain_listen_on(uint16_t port);
int plain_connect_to(uint16_t port);

// A connection within this process that RDMA carries.
struct Pair {
    explicit Pair(const char* server_host = address_a(), const char* client_host = nullptr);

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

// Makes this the text of preload_config.
void use_config(const std::string& text);

}  // namespace hawser::test
