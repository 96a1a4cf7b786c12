// Socket options. The kernel socket checks and stores them all; the rsocket gets those it can use.
// Everything here needs the lock.
#pragma once

#include "preload/rsockets/socket_record.hpp"

namespace hawser::preload::rsockets {

base::Status set_option(SocketRecord& socket, int level, int name, const void* value, socklen_t length);
base::Status get_option(SocketRecord& socket, int level, int name, void* value, socklen_t* length);

void copy_options_to_rsocket(const SocketRecord& socket, int rsocket);

// As a TCP connection starts with its listener's.
void inherit_options(SocketRecord& accepted, const SocketRecord& listener);

// Whether any socket has had SO_RCVLOWAT, so that other programs' receives needn't ask.
inline constinit std::atomic<bool> low_water_was_set{false};

base::Status set_rsocket_option(int rsocket, int level, int name, int value);
int rsocket_option(int rsocket, int level, int name);  // 0 if it can't be read

// An option that ties the socket to the kernel's own path, or null.
const char* option_against_rdma(const SocketRecord& socket);

}  // namespace hawser::preload::rsockets
