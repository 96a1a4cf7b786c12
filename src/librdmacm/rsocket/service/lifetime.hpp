// Rsockets and the life of the process: creation, fork, exit and changes of user.
#pragma once

#include <sys/socket.h>

#include "common/base/result.hpp"

namespace hawser::rsocket::process {

// Makes sure that fork() is heard of. Call it with no lock held.
void prepare();

base::Result<int> open_socket(int domain, int type, int protocol);
base::Status close(int fd);

// Returns when the peers have all that was sent to them, or after a few seconds.
void flush();
void flush_for_exit();

// Leaves no thread and no descriptor. EBUSY while a socket needs them.
base::Status release();

struct Transports {
    bool infiniband = false;  // or RoCE
    bool iwarp = false;
};
// Of the device that has this address; of all devices, for none or a wildcard.
base::Result<Transports> transports_of(const sockaddr* local);

}  // namespace hawser::rsocket::process
