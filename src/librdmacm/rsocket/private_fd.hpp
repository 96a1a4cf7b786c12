// Descriptors that the library keeps for itself, and that the child of fork() must not keep.
#pragma once

#include "common/base/fd.hpp"
#include "common/base/result.hpp"

namespace hawser::rsocket {

// While this lives, the child of a fork closes the descriptor. Destroy it before the owner.
class CloseOnFork {
public:
    // The number of a descriptor that the program knows must stay taken, by something harmless.
    enum class Keep { nothing, number };

    CloseOnFork() = default;
    explicit CloseOnFork(int fd, Keep keep = Keep::nothing);
    CloseOnFork(CloseOnFork&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    CloseOnFork& operator=(CloseOnFork&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~CloseOnFork();

    static void before_fork();
    static void after_fork(bool in_child);

private:
    int fd_ = -1;
};

class PrivateFd {
public:
    static base::Result<PrivateFd> adopt(int returned);  // by open(), socket() and the like
    static base::Result<PrivateFd> epoll();
    static base::Result<PrivateFd> eventfd(int flags);

    [[nodiscard]] int get() const { return fd_.get(); }

    // For an eventfd.
    void ring() const;
    void silence() const;

private:
    explicit PrivateFd(base::Fd fd) : fd_(std::move(fd)), mark_(fd_.get()) {}

    base::Fd fd_;
    CloseOnFork mark_;
};

}  // namespace hawser::rsocket
