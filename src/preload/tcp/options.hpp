// Calls that change how a socket with a record behaves. `plain` is the program's call as it made it.
#pragma once

#include <sys/socket.h>

#include "preload/callback.hpp"
#include "preload/tcp/tcp_record.hpp"

namespace hawser::preload::tcp {

int set_option(SocketRef ref, int level, int name, Callback<int()> plain);
int get_option(SocketRef ref, int level, int name, void* value, socklen_t* length, Callback<int()> plain);
// For F_SETFL and FIONBIO.
int set_flags(SocketRef ref, bool wants_signals, Callback<int()> plain);
int shut_down(SocketRef ref, int how, Callback<int()> plain);

}  // namespace hawser::preload::tcp
