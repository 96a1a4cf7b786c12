// What becomes of our sockets when the process forks, changes its credentials, or ends.
#pragma once

#include "preload/callback.hpp"
#include "preload/rsockets/socket_record.hpp"

namespace hawser::preload::rsockets {

// Whether sockets get records in this process, whose settings have chosen this way.
bool preload_is_active(int any_open_fd);

// Whether any descriptor has ever had a record. Safe in a signal handler.
inline bool has_started() {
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
base::Errno refuse_inherited(SocketRecord& socket);

// Sends what librdmacm still holds, before _exit or exec discards it.
void flush_sends();

// Each sees to it that a connection which another process holds is reset, and does not end cleanly.
void before_exit();
int exec_program(Callback<int()> call);

}  // namespace hawser::preload::rsockets
