// The lines that HAWSER_LOG=info shows. Nothing here uses the heap.
#pragma once

#include "preload/tcp/tcp_record.hpp"

namespace hawser::preload::tcp {

// "connection to ADDRESS" or "connection from ADDRESS". Empty if nothing is logged.
struct Label {
    explicit Label(const TcpRecord& socket);
    char text[96] = "";
};

// Says nothing if it said the same last time.
void report_stay(TcpRecord& socket, const char* why);

const char* text_of(moving::Cause cause);

}  // namespace hawser::preload::tcp
