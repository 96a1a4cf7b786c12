// Who serves each descriptor. Reading this takes no lock and makes no system call, so calls on
// ordinary descriptors stay safe in signal handlers.
#pragma once

namespace hawser::preload::rsockets {

class Route {
public:
    static constexpr Route ordinary() { return Route{0}; }
    // We keep a record of it, but the kernel moves its data and knows when it is ready.
    static constexpr Route recorded() { return Route{1}; }
    // Only its record can say, under the lock.
    static constexpr Route indirect() { return Route{2}; }
    static constexpr Route to_rsocket(int rsocket) { return Route{-1 - rsocket}; }

    [[nodiscard]] bool is_ordinary() const { return code_ == 0; }
    [[nodiscard]] bool is_kernel() const { return code_ == 0 || code_ == 1; }
    [[nodiscard]] bool is_indirect() const { return code_ == 2; }
    [[nodiscard]] bool is_rsocket() const { return code_ < 0; }
    [[nodiscard]] int rsocket() const { return -1 - code_; }

private:
    explicit constexpr Route(int code) : code_(code) {}
    friend Route route_of(int fd);
    friend void set_route(int fd, Route route);

    int code_;
};

// Everything is ordinary to librdmacm's own calls.
Route route_of(int fd);

// Needs the lock. Only a descriptor's first route can throw bad_alloc.
void set_route(int fd, Route route);

// Every descriptor from this one up is ordinary.
int route_limit();

}  // namespace hawser::preload::rsockets
