// The owner of a file descriptor.
#pragma once

#include <utility>

#include "common/base/result.hpp"

namespace hawser::base {

class Fd {
public:
    Fd() = default;
    explicit Fd(int fd) : fd_(fd) {}
    Fd(Fd&& other) noexcept : fd_(other.release()) {}
    Fd& operator=(Fd&& other) noexcept {
        reset(other.release());
        return *this;
    }
    ~Fd() { reset(); }

    // Takes what open(), socket() and the like returned.
    static Result<Fd> adopt(int returned);

    explicit operator bool() const { return fd_ >= 0; }
    [[nodiscard]] int get() const { return fd_; }
    int release() { return std::exchange(fd_, -1); }
    void reset(int fd = -1);  // keeps errno, and is no cancellation point

private:
    int fd_ = -1;
};

Status set_nonblocking(int fd, bool nonblocking = true);

}  // namespace hawser::base
