#include "preload/rsockets/lock.hpp"

#include <rdma/rsocket.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <mutex>
#include <utility>
#include <vector>

namespace hawser::preload::rsockets {
namespace {

std::mutex records_mutex;
std::vector<int>* rsockets_to_close = nullptr;  // guarded by records_mutex
std::atomic<pid_t> records_owner{0};

}  // namespace

Lock::Lock() {
    records_mutex.lock();
}

Lock::~Lock() noexcept(false) {
    const int saved = errno;
    const std::vector<int>* closing = std::exchange(rsockets_to_close, nullptr);
    records_mutex.unlock();
    if (closing != nullptr) {
        for (const int rsocket : *closing) {
            ::rclose(rsocket);
        }
        delete closing;
    }
    errno = saved;
}

void close_after_unlock(int rsocket) {
    try {
        if (rsockets_to_close == nullptr) {
            rsockets_to_close = new std::vector<int>;
        }
        rsockets_to_close->push_back(rsocket);
    } catch (const std::bad_alloc&) {
        ::rclose(rsocket);
    }
}

void adopt_records() {
    records_owner = ::getpid();
}

bool owns_records() {
    return records_owner == ::getpid();
}

}  // namespace hawser::preload::rsockets
