// Every bound on what clients and peers can make the service hold. docs/libibcm.md lists them.
#pragma once

#include <chrono>
#include <cstddef>

namespace hawser::ibcmd {

struct Quota {
    size_t per_client;
    size_t per_user;
    size_t total;
};

struct Limits {
    size_t clients_per_user = 1024;
    size_t clients = 4096;
    Quota ids{16384, 65536, 262144};
    Quota unread_events{32768, 131072, 524288};
    size_t unread_requests_per_listener = 1024;
    size_t masked_listeners_per_user = 256;
};

// A destroyed id goes on repeating its DREQ, within these bounds.
constexpr size_t most_orphans = 65536;
constexpr std::chrono::milliseconds longest_orphan_interval{2000};

// How long a client can make the service sleep, at the price of its connection.
constexpr std::chrono::microseconds longest_stall{4000};

constexpr Quota sending_threads{4, 32, 64};
constexpr Quota unsent_datagrams{32768, 65536, 262144};

}  // namespace hawser::ibcmd
