#include "preload/route.hpp"

#include <atomic>
#include <climits>
#include <cstdlib>
#include <new>

#include "rdmacm/private.h"

namespace hawser::preload {
namespace {

constexpr int routes_per_page = 1 << 17;

// Pages are never freed, and the kernel backs only the parts that are written.
std::atomic<int*> route_pages[(INT_MAX / routes_per_page) + 1];
std::atomic<int> first_unrouted{0};

}  // namespace

Route route_of(int fd) {
    if (fd < 0 || fd >= route_limit()) {
        return Route::ordinary();
    }
    int* page = route_pages[fd / routes_per_page].load(std::memory_order_acquire);
    if (page == nullptr) {
        return Route::ordinary();
    }
    const Route route{std::atomic_ref{page[fd % routes_per_page]}.load(std::memory_order_acquire)};
    return route.is_ordinary() || hawser_rsocket_inside() != 0 ? Route::ordinary() : route;
}

void set_route(int fd, Route route) {
    std::atomic<int*>& slot = route_pages[fd / routes_per_page];
    if (slot.load() == nullptr) {
        slot = static_cast<int*>(std::calloc(routes_per_page, sizeof(int)));
        if (slot.load() == nullptr) {
            throw std::bad_alloc{};
        }
    }
    std::atomic_ref{slot.load()[fd % routes_per_page]}.store(route.code_, std::memory_order_release);
    if (fd >= first_unrouted) {
        first_unrouted = fd + 1;
    }
}

int route_limit() {
    return first_unrouted.load(std::memory_order_acquire);
}

}  // namespace hawser::preload
