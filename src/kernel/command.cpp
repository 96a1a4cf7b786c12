#include "kernel/command.hpp"

#include <sys/sdt.h>
#include <unistd.h>

#include <cstring>

#include "base/log.hpp"

namespace hawser::kernel {
namespace {

void trace_command(int fd, CommandName name, int error) {
    DTRACE_PROBE3(hawser, command, fd, name.text, error);
    char text[128];
    HAWSER_LOG(debug, "command %s on fd %d: %s", name.text, fd,
               error == 0 ? "done" : ::strerror_r(error, text, sizeof text));
}

}  // namespace

base::Status write_frame(int fd, const void* frame, size_t size, CommandName name) {
    const ssize_t written = ::write(fd, frame, size);
    int error = 0;
    if (written != static_cast<ssize_t>(size)) {
        error = written < 0 ? errno : ENODATA;
    }
    trace_command(fd, name, error);
    return base::Errno{error};
}

base::Status write_frames(int fd, std::span<const iovec> frames, CommandName name) {
    // The kernel runs each piece as a command and stops at a failure, whose errno writev() loses.
    ssize_t done = ::writev(fd, frames.data(), static_cast<int>(frames.size()));
    for (const iovec& frame : frames) {
        done -= static_cast<ssize_t>(frame.iov_len);
        if (done >= 0) {
            trace_command(fd, name, 0);
        } else {
            HAWSER_TRY(write_frame(fd, frame.iov_base, frame.iov_len, name));
        }
    }
    return {};
}

}  // namespace hawser::kernel
