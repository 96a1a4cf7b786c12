// From a descriptor number to the rsocket or repoll set behind it.
#pragma once

#include <memory>

namespace hawser::rsocket {

enum class Kind { ordinary, socket, set, inherited };

class Descriptor {
public:
    virtual ~Descriptor() = default;

    // The descriptor has left the table, and is closed next. Other threads may still be in calls.
    virtual void close() = 0;
};

namespace table {

// Takes no lock.
Kind kind_of(int fd);

// Null unless the descriptor is of that kind.
std::shared_ptr<Descriptor> find(int fd, Kind kind);

// For a number that the kernel has just handed out: whatever we still have under it was closed
// behind our back, and is now closed properly.
void forget(int fd);
void insert(int fd, Kind kind, std::shared_ptr<Descriptor> descriptor);

struct Entry {
    Kind kind = Kind::ordinary;
    std::shared_ptr<Descriptor> descriptor;  // null if ordinary or inherited
};
Entry remove(int fd);

// The objects are the parent's, so the child abandons them untouched.
void disown_after_fork();

}  // namespace table
}  // namespace hawser::rsocket
