#include "kernel/command.hpp"

#include <sys/sdt.h>
#include <unistd.h>

#include "base/log.hpp"
#include "base/text.hpp"

namespace hawser::kernel {

base::Status write_frame(int fd, const void* frame, size_t size, CommandName name) {
    const ssize_t written = ::write(fd, frame, size);
    int error = 0;
    if (written != static_cast<ssize_t>(size)) {
        error = written < 0 ? errno : ENODATA;
    }
    DTRACE_PROBE3(hawser, command, fd, name.text, error);
    HAWSER_LOG(debug, "command %s on fd %d: %s", name.text, fd,
               error == 0 ? "done" : base::errno_text(error).c_str());
    return base::Errno{error};
}

}  // namespace hawser::kernel
