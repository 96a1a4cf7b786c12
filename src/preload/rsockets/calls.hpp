// The rsocket way, which HAWSER_PRELOAD=require selects: the connection is an rsocket, and has no TCP beneath
// it. These are its sides of the interposed calls. `plain` is the program's call as it made it, and is all
// that happens to a descriptor that this way has no record of.
#pragma once

#include <poll.h>
#include <sys/epoll.h>

#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <span>

#include "common/base/deadline.hpp"
#include "common/base/result.hpp"
#include "preload/rsockets/route.hpp"
#include "preload/transfer_call.hpp"

namespace hawser::preload::rsockets {

using Plain = Callback<int()>;

// Whether the settings choose this way, or will when they are read.
bool is_chosen();
// The same, and the configuration selects its stream sockets. This reads the settings.
bool selects_this_program();

// Whether the kernel alone can't serve the descriptor's data and readiness.
inline bool carries(int fd) {
    return !route_of(fd).is_kernel();
}

int open_socket(int domain, int type, int protocol, Plain plain);
int bind_socket(int fd, const sockaddr* address, socklen_t length, Plain plain);
int listen_on(int fd, int backlog, Plain plain);
int accept_from(int fd, sockaddr* address, socklen_t* length, int flags, Plain plain);
int connect_socket(int fd, const sockaddr* address, socklen_t length, Plain plain);
int shut_down(int fd, int how, Plain plain);

enum class End { local, peer };
int name_of(int fd, End end, sockaddr* address, socklen_t* length, Plain plain);
int set_option(int fd, int level, int name, const void* value, socklen_t length, Plain plain);
int get_option(int fd, int level, int name, void* value, socklen_t* length, Plain plain);
int control_device(int fd, unsigned request, void* argument, Plain plain);
int set_flags(int fd, Plain plain);

ssize_t transfer(const TransferCall& call);

base::Result<int> poll_descriptors(std::span<pollfd> entries, base::Deadline deadline, const sigset_t* mask);
int control_epoll(int epfd, int operation, int fd, const epoll_event* event, Plain plain);
int wait_on_epoll(int epfd, epoll_event* events, int room, const timespec* timeout, const sigset_t* mask);

// The program is about to close the descriptor. Keeps errno.
void release_descriptor(int fd);
int close_descriptors(unsigned first, unsigned last, Plain plain);
// `target` is the number that the call will replace, or -1.
int duplicate_descriptor(int original, int target, Plain plain);
// Another process gets the descriptor, and can't use it. `how` is for the log.
void note_given_away(int fd, const char* how);
// The same for stdin and stdout. Other descriptors mostly reach a new program by oversight.
void before_spawn();

// stdio makes its system calls inside the C library. So a stream on one of our sockets is a custom stream,
// whose reads and writes come back to us.
FILE* open_stream(int fd, const char* mode, bool owns_fd);
int close_stream(FILE* stream);
// Points stdin, stdout or stderr at such a stream, or back.
void follow_standard_stream(int fd);

}  // namespace hawser::preload::rsockets
