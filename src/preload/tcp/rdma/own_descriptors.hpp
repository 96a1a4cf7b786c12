// The descriptors that the keeper holds in the program's table. It holds none while the program may need
// them.
#pragma once

#include "preload/tcp/slots.hpp"

namespace hawser::preload::tcp {

// A descriptor from this number up shows that the table is nearly full.
inline constinit std::atomic<int> first_reserved_number{INT_MAX};

// The program calls select, which can't take a descriptor from FD_SETSIZE up.
void note_select();

// Why the keeper may not hold descriptors now, or null. It is in static memory.
const char* descriptor_shortage();

// Marks a descriptor as the keeper's while it lives. Destroy it before the descriptor is closed.
class OwnNumber {
public:
    OwnNumber() = default;
    explicit OwnNumber(int fd);
    OwnNumber(OwnNumber&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    OwnNumber& operator=(OwnNumber&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~OwnNumber();

private:
    int fd_ = -1;
};

// librdmacm keeps a device open until close_devices(), which is for when the keeper has no id left.
void note_device(int commands, int events);
void close_devices();

// In the child of a fork.
void close_parents_descriptors();

}  // namespace hawser::preload::tcp
