// Brings connections back to TCP before something that RDMA can't follow. Each call takes its own locks,
// keeps errno and is safe in a signal handler. `why` is for the log, and is in static memory.
#pragma once

#include "preload/callback.hpp"
#include "preload/tcp/tcp_record.hpp"

namespace hawser::preload::tcp {

enum class Purpose {
    use,    // the kernel's socket must hold exactly the unread bytes
    close,  // it is enough that it holds all that was sent
};

// On return the socket is on TCP, and an open request to move it is void.
void hand_over(SocketRef ref, const char* why, Purpose purpose = Purpose::use);
void hand_over_all(const char* why, Purpose purpose = Purpose::use);

// Hands over, and calls `use` under the table's lock and the socket's, unless the record is gone.
void with_plain_socket(SocketRef ref, const char* why, Callback<void(TcpRecord&)> use,
                       Purpose purpose = Purpose::use);

// Hands over for good: the socket loses its record, and other processes that hold it stay on TCP too.
void keep_on_tcp(SocketRef ref, const char* why);
void keep_on_tcp(int fd, const char* why);

}  // namespace hawser::preload::tcp
