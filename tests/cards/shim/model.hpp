// What the shim knows of a process's verbs objects. All of it is guarded by lock_model().
#pragma once

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "cards/profiles.hpp"

// The call that this one stands in front of.
#define REAL(name)                                                                           \
    ([] {                                                                                    \
        static const auto real =                                                             \
            reinterpret_cast<decltype(&::name)>(::hawser::test::shim::in_libibverbs(#name)); \
        return real;                                                                         \
    }())

namespace hawser::test::shim {

// RTLD_NEXT would miss the library where a module has brought it in, as in Python.
inline void* in_libibverbs(const char* name) {
    return dlsym(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
}

struct Region {
    const ibv_mr* mr;
    uint64_t iova;
    unsigned access;
    unsigned requests = 0;  // that name it, and are not known to have completed
};

struct Device {
    [[nodiscard]] bool detached() const;

    ibv_context* context;
    unsigned index;
    ibv_pd* provider_domain = nullptr;
    int domains = 0;
    int objects = 0;                               // of the program's, of every kind
    std::unordered_map<uint32_t, Region> regions;  // by local key
};

struct CompletionQueue {
    ibv_cq* cq;
    int capacity;
    int promised = 0;  // to requests that are posted; a flush completes even the unsignalled ones
    bool arming = false;
    int solicited_only = 0;
};

struct Request {
    uint64_t id;
    Region* region;               // of its first scatter entry; null if it has none, or is inline
    const unsigned char* source;  // what the card has yet to read, or null
    uint32_t length;
    uint64_t digest;
    bool signalled;
    bool done;
};

// A card frees a queue's slot only when the program polls a completion for it or for a later one.
struct WorkQueue {
    Request& at(uint64_t number) { return ring[number % ring.size()]; }
    [[nodiscard]] bool full() const { return posted - freed == ring.size(); }
    void finish(Request& request) const;

    std::vector<Request> ring;
    CompletionQueue* completions = nullptr;
    uint64_t posted = 0;
    uint64_t freed = 0;
};

struct QueuePair {
    ibv_qp* qp;
    Device* device;
    uint64_t serial;
    ibv_qp_cap granted;
    bool signals_all;
    WorkQueue sends;
    WorkQueue receives;
    bool stopped = false;
    uint64_t sends_read = 0;  // the card has read the buffers of those below this number
    bool listed_unread = false;
    QueuePair* next_unread = nullptr;
};

struct Model {
    std::mutex mutex;
    ibv_context_ops real{};  // a guest's devices all have the same provider
    std::map<const ibv_context*, Device> devices;
    std::unordered_map<const ibv_cq*, CompletionQueue> completion_queues;
    std::unordered_map<const ibv_qp*, QueuePair> queue_pairs;
    std::unordered_map<uint64_t, QueuePair*> by_serial;
    uint64_t last_serial = 0;
    QueuePair* first_unread = nullptr;
};

Model& model();
[[nodiscard]] std::unique_lock<std::mutex> lock_model();

// Null for an object that the shim did not see being made, such as a parent process's.
template <class Map>
auto* find(Map& map, typename Map::key_type key) {
    const auto found = map.find(key);
    return found != map.end() ? &found->second : nullptr;
}

// For what a card would punish at random: ends the process, and fails the suite.
[[noreturn, gnu::format(printf, 1, 2)]] void violation(const char* pattern, ...);

// work.cpp
void take_over_data_path(ibv_context& context);
void forget_work(QueuePair& pair);

}  // namespace hawser::test::shim
