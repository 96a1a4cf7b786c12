// Who serves each descriptor. Reading this takes no lock and makes no system call, so calls on
// ordinary descriptors stay safe in signal handlers.
#pragma once

namespace hawser::preload::rsockets {

class DescriptorRoute {
public:
    static constexpr DescriptorRoute ordinary() { return DescriptorRoute{0}; }
    // We keep a record of it, but the kernel moves its data and knows when it is ready.
    static constexpr DescriptorRoute recorded() { return DescriptorRoute{1}; }
    // Only its record can say, under the lock.
    static constexpr DescriptorRoute indirect() { return DescriptorRoute{2}; }
    static constexpr DescriptorRoute to_rsocket(int rsocket) { return DescriptorRoute{-1 - rsocket}; }

    [[nodiscard]] bool is_ordinary() const { return code_ == 0; }
    [[nodiscard]] bool is_kernel() const { return code_ == 0 || code_ == 1; }
    [[nodiscard]] bool is_indirect() const { return code_ == 2; }
    [[nodiscard]] bool is_rsocket() const { return code_ < 0; }
    [[nodiscard]] int rsocket() const { return -1 - code_; }

private:
    explicit constexpr DescriptorRoute(int code) : code_(code) {}
    friend DescriptorRoute route_of(int fd);
    friend void set_route(int fd, DescriptorRoute route);

    int code_;
};

// Everything is ordinary to librdmacm's own calls.
DescriptorRoute route_of(int fd);

// Needs the lock. Only a descriptor's first route can throw bad_alloc.
void set_route(int fd, DescriptorRoute route);

// Every descriptor from this one up is ordinary.
int route_limit();

}  // namespace hawser::preload::rsockets
