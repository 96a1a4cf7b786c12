// The record of one of the program's sockets.
//
// The program's descriptor is always a real kernel socket, which holds the flags and the options. An
// rsocket that the program never sees stands beside it. Everything here needs the lock.
#pragma once

#include <sys/epoll.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/base/deadline.hpp"
#include "common/base/fd.hpp"
#include "common/base/socket_address.hpp"
#include "preload/holders.hpp"
#include "preload/kernel_socket.hpp"
#include "preload/rsockets/route.hpp"

namespace hawser::preload::rsockets {

struct MixedEpollSet;

enum class State {
    fresh,          // neither connected nor listening
    connecting,     // over RDMA; the kernel socket is idle
    connected,      // over RDMA
    failed,         // a connect ended in an error that the program has yet to collect
    listening,      // on RDMA, while this process holds the port
    tcp_listening,  // fork mode: on TCP
    switching,      // fork mode: connected over TCP, and not yet moved to RDMA
    native,         // AF_IB or datagram: an rsocket from the start
    inherited,      // its RDMA connection stayed with the parent process
    gone,           // closed, or an ordinary TCP socket from now on
};

struct Option {
    int level;
    int name;
    std::string value;
};

// The socket's membership of one of the program's epoll sets.
struct EpollEntry {
    std::shared_ptr<MixedEpollSet> set;
    int fd;
    epoll_event event;
    bool in_kernel = false;  // the kernel socket is in the set
    bool in_rdma = false;    // the rsocket is
};

struct ConnectAttempt {
    base::Deadline give_up = base::Deadline::never();
    int error = 0;            // in State::failed
    bool unreported = false;  // connect() has yet to return 0 for it
};

struct Listening {
    int backlog = 0;
    bool wanted = false;  // this process waits for connections here
    bool shared = false;  // a fork has copied the socket
    std::chrono::milliseconds pause{0};
};

struct Switching {
    enum class Step { idle, taking_port, awaiting_client, awaiting_cue, connecting };
    Step step = Step::idle;
    bool server = false;
    base::Fd tcp;  // our own duplicate, for the keeper to wait on
};

struct SocketRecord : std::enable_shared_from_this<SocketRecord> {
    State state = State::fresh;
    int family = AF_UNSPEC;
    int rsocket = -1;
    std::vector<int> fds;  // the program's, with duplicates
    SocketAddress local;   // of a listener
    SocketAddress peer;
    std::vector<Option> options;  // as the program set them
    std::vector<EpollEntry> watches;
    std::shared_ptr<base::Fd> change;  // see change_signal()
    bool complained = false;           // about use after a fork
    Holders holders;                   // of a connection
    ConnectAttempt attempt;
    Listening listening;
    Switching switching;

    [[nodiscard]] int fd() const { return fds.front(); }
};

using SocketPtr = std::shared_ptr<SocketRecord>;

DescriptorRoute route_for(const SocketRecord& socket);

// Whether the kernel socket's readiness counts, and whether the rsocket's does.
bool waits_on_kernel(const SocketRecord& socket);
bool waits_on_rsocket(const SocketRecord& socket);

// Makes a new state or a new rsocket known: to calls, to epoll sets and to sleeping threads.
void enter(SocketRecord& socket, State state);

// A descriptor that becomes readable at the next enter(), and stays so.
base::Result<std::shared_ptr<base::Fd>> change_signal(SocketRecord& socket);

// Makes a C call in the network namespace of the program's socket. The call must not take the lock.
base::Result<int> in_network_of(const SocketRecord& socket, const std::function<int()>& call);
// As hawser_rsocket_transports(), in that namespace.
int transports_at(const SocketRecord& socket, const SocketAddress& local);

// Gives the socket a non-blocking rsocket that has the program's options.
base::Status open_rsocket(SocketRecord& socket, int family);
void close_rsocket(SocketRecord& socket);

// Enters State::connected, with the rsocket blocking if the program's descriptor does.
void enter_connected(SocketRecord& socket);

// Lets go of all that we hold for the socket but the program's descriptors.
void drop_rdma(SocketRecord& socket);

// The kernel serves it from now on.
void make_ordinary(SocketRecord& socket);

// Whether closing the connection will reset it. That must be so while another process has the descriptor:
// that one can't use it, and a clean end would pass for the end of what it meant to send.
void reset_on_close(SocketRecord& socket, bool on);

short rsocket_events(int rsocket, short events);

}  // namespace hawser::preload::rsockets
