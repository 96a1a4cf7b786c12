#include "preload/rsockets/route.hpp"

#include <new>

#include "librdmacm/api/private.h"
#include "preload/descriptor_map.hpp"

namespace hawser::preload::rsockets {
namespace {

constinit DescriptorMap<std::atomic<int>> routes;

}  // namespace

DescriptorRoute route_of(int fd) {
    const std::atomic<int>* code = routes.find(fd);
    const DescriptorRoute route{code != nullptr ? code->load(std::memory_order_acquire) : 0};
    return route.is_ordinary() || hawser_rsocket_inside() != 0 ? DescriptorRoute::ordinary() : route;
}

void set_route(int fd, DescriptorRoute route) {
    std::atomic<int>* code = routes.make(fd);
    if (code == nullptr) {
        throw std::bad_alloc{};
    }
    code->store(route.code_, std::memory_order_release);
}

int route_limit() {
    return routes.limit();
}

}  // namespace hawser::preload::rsockets
