// The thread that sets RDMA up and takes it down, and answers the peer while the program is busy elsewhere.
// It runs only while some connection is busy. The calls here are for other threads, and keep errno.
#pragma once

#include "preload/tcp/tcp_record.hpp"

namespace hawser::preload::tcp::keeper {

// Returns the request's number, or 0 if it can't be taken now. Needs the socket's lock.
uint32_t ask_to_move(TcpRecord& socket, bool may_start_thread);

void wake();
bool is_running();
void nap();  // a moment of waiting for the keeper; no cancellation point

// The kernel refuses RDMA commands to the child of vfork, so its parent's keeper hands over all connections.
void hand_over_for_child();

// While one lives, every connection is on TCP, and there is no keeper and no descriptor of ours.
class Suspension {
public:
    explicit Suspension(const char* why);
    ~Suspension();
    Suspension(const Suspension&) = delete;
    Suspension& operator=(const Suspension&) = delete;

private:
    bool engaged_;
};

// In the child of a fork.
void forget_parent();

}  // namespace hawser::preload::tcp::keeper
