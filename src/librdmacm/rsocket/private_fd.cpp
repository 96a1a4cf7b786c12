#include "librdmacm/rsocket/private_fd.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <vector>

namespace hawser::rsocket {
namespace {

std::mutex marks_mutex;
using Marks = std::vector<std::optional<CloseOnFork::Keep>>;
Marks* marks = nullptr;  // by descriptor; never freed, since threads outlive exit()

}  // namespace

CloseOnFork::CloseOnFork(int fd, Keep keep) : fd_(fd) {
    const std::lock_guard lock{marks_mutex};
    if (marks == nullptr) {
        marks = new Marks;
    }
    if (marks->size() <= static_cast<size_t>(fd)) {
        marks->resize(static_cast<size_t>(fd) + 1);
    }
    (*marks)[fd] = keep;
}

CloseOnFork::~CloseOnFork() {
    if (fd_ >= 0) {
        const std::lock_guard lock{marks_mutex};
        (*marks)[fd_].reset();
    }
}

void CloseOnFork::before_fork() {
    marks_mutex.lock();
}

void CloseOnFork::after_fork(bool in_child) {
    for (size_t fd = 0; in_child && marks != nullptr && fd < marks->size(); ++fd) {
        const std::optional<Keep> keep = std::exchange((*marks)[fd], std::nullopt);
        if (keep == Keep::nothing) {
            ::close(static_cast<int>(fd));
        } else if (keep == Keep::number) {
            const base::Fd blank{::eventfd(0, EFD_CLOEXEC)};
            ::dup3(blank.get(), static_cast<int>(fd), O_CLOEXEC);
        }
    }
    marks_mutex.unlock();
}

base::Result<PrivateFd> PrivateFd::adopt(int returned) {
    return PrivateFd{HAWSER_TRY(base::Fd::adopt(returned))};
}

base::Result<PrivateFd> PrivateFd::epoll() {
    return adopt(::epoll_create1(EPOLL_CLOEXEC));
}

base::Result<PrivateFd> PrivateFd::eventfd(int flags) {
    return adopt(::eventfd(0, EFD_CLOEXEC | flags));
}

void PrivateFd::ring() const {
    ::eventfd_write(get(), 1);
}

void PrivateFd::silence() const {
    eventfd_t count = 0;
    ::eventfd_read(get(), &count);
}

}  // namespace hawser::rsocket
