// When a connection is worth moving to RDMA, and what rules that out.
#pragma once

#include "preload/tcp/tcp_record.hpp"

namespace hawser::preload::tcp {

// Counts a call that moved bytes over TCP. True if it is time for consider_moving(). Needs the socket's lock.
bool score_call(TcpRecord& socket, size_t bytes);

// Takes its own locks.
void consider_moving(SocketRef ref);

enum class Setback { return_to_tcp, failure };

// Sets the time of the next try. `stay` is how long this one lasted. Needs the socket's lock.
void back_off(TcpRecord& socket, Setback setback, moving::Time stay = {});

// Why the connection can never move, or null. It is in static memory.
const char* lasting_obstacle(const TcpRecord& socket);

// For options that can't be read back, so that lasting_obstacle() would miss them.
bool option_rules_out_rdma(int level, int name);
// Whether setting this option can leave the connection on RDMA.
bool option_suits_rdma(int level, int name);

}  // namespace hawser::preload::tcp
