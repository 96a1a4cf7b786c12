#include "common/base/fd.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/threads/cancellation.hpp"

namespace hawser::base {

Result<Fd> Fd::adopt(int returned) {
    return Fd{HAWSER_TRY(from_syscall(returned))};
}

void Fd::reset(int fd) {
    const int old = std::exchange(fd_, fd);
    if (old >= 0) {
        const int saved = errno;
        const CancelShield shield;
        ::close(old);
        errno = saved;
    }
}

Status set_nonblocking(int fd, bool nonblocking) {
    const int flags = HAWSER_TRY(from_syscall(::fcntl(fd, F_GETFL)));
    HAWSER_TRY(from_syscall(::fcntl(fd, F_SETFL, nonblocking ? flags | O_NONBLOCK : flags & ~O_NONBLOCK)));
    return {};
}

}  // namespace hawser::base
