// What becomes of our sockets when the process forks, changes its credentials, or ends.
#pragma once

#include "preload/socket.hpp"

namespace hawser::preload {

// Whether sockets get records in this process. The first call looks for devices.
bool preload_is_active(int any_open_fd);

// Whether any descriptor has ever had a record. Safe in a signal handler.
inline bool preload_has_started() {
    return route_limit() != 0;
}

// For a call after which librdmacm's descriptors are useless: the kernel refuses them to changed
// credentials, and closefrom would take them. Closes them all first, and reopens the listeners
// afterwards. Takes the lock itself.
class RdmaSuspended {
public:
    explicit RdmaSuspended(const char* call);
    ~RdmaSuspended();  // keeps errno
    RdmaSuspended(const RdmaSuspended&) = delete;
    RdmaSuspended& operator=(const RdmaSuspended&) = delete;

private:
    bool engaged_;
};

// These two need the lock.
bool rdma_is_suspended();
base::Errno refuse_inherited(Socket& socket);

// Says why connections that the message has passed to another process won't work there.
void note_passed_descriptors(const msghdr& message);

// Sends what librdmacm still holds, before _exit or exec discards it. Safe in a signal handler.
void flush_sends();

// Also settles what the new program gets as its stdin and stdout.
void prepare_for_exec();

}  // namespace hawser::preload
