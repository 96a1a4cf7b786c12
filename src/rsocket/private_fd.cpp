#include "rsocket/private_fd.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <vector>

namespace hawser::rsocket {
namespace {

std::mutex marks_mutex;
std::vector<bool>* marks = nullptr;  // by descriptor; never freed, since threads outlive exit()

}  // namespace

CloseOnFork::CloseOnFork(int fd) : fd_(fd) {
    const std::lock_guard lock{marks_mutex};
    if (marks == nullptr) {
        marks = new std::vector<bool>;
    }
    if (marks->size() <= static_cast<size_t>(fd)) {
        marks->resize(static_cast<size_t>(fd) + 1);
    }
    (*marks)[fd] = true;
}

CloseOnFork::~CloseOnFork() {
    if (fd_ >= 0) {
        const std::lock_guard lock{marks_mutex};
        (*marks)[fd_] = false;
    }
}

void CloseOnFork::before_fork() {
    marks_mutex.lock();
}

void CloseOnFork::after_fork(bool in_child) {
    for (size_t fd = 0; in_child && marks != nullptr && fd < marks->size(); ++fd) {
        if ((*marks)[fd]) {
            (*marks)[fd] = false;
            ::close(static_cast<int>(fd));
        }
    }
    marks_mutex.unlock();
}

base::Result<PrivateFd> PrivateFd::epoll() {
    return PrivateFd{HAWSER_TRY(base::Fd::adopt(::epoll_create1(EPOLL_CLOEXEC)))};
}

base::Result<PrivateFd> PrivateFd::eventfd(int flags) {
    return PrivateFd{HAWSER_TRY(base::Fd::adopt(::eventfd(0, EFD_CLOEXEC | flags)))};
}

void PrivateFd::ring() const {
    ::eventfd_write(get(), 1);
}

void PrivateFd::silence() const {
    eventfd_t count = 0;
    ::eventfd_read(get(), &count);
}

}  // namespace hawser::rsocket
