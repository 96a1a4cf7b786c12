// stdio streams on our sockets.
#include <stdio_ext.h>
#include <unistd.h>

#include <cstdint>

#include "preload/rsockets/calls.hpp"
#include "preload/rsockets/edge.hpp"
#include "preload/rsockets/process_changes.hpp"

namespace hawser::preload::rsockets {
namespace {

// stdio's last flush comes after every destructor, and so after librdmacm's own flush.
std::atomic<bool> exiting{false};

[[gnu::destructor]] void note_exit() {
    exiting = true;
}

int fd_of(void* cookie) {
    return static_cast<int>(reinterpret_cast<intptr_t>(cookie));
}

ssize_t write_stream(void* cookie, const char* bytes, size_t size) {
    size_t done = 0;
    for (ssize_t wrote = 0; done < size && (wrote = ::write(fd_of(cookie), bytes + done, size - done)) > 0;) {
        done += wrote;
    }
    if (exiting) {
        flush_sends();
    }
    return static_cast<ssize_t>(done);
}

struct StandardStream {
    FILE* original = nullptr;
    FILE* custom = nullptr;
};

StandardStream standard_streams[STDERR_FILENO + 1];

// What was printed but not yet written goes wherever the descriptor now leads.
void replace_stream(FILE*& variable, FILE* replacement) {
    if (const size_t pending = ::__fpending(variable); pending != 0) {
        ::fwrite(variable->_IO_write_base, 1, pending, replacement);
        ::__fpurge(variable);
    }
    variable = replacement;
}

}  // namespace

FILE* open_stream(int fd, const char* mode, bool owns_fd) {
    cookie_io_functions_t functions{
        [](void* cookie, char* bytes, size_t size) { return ::read(fd_of(cookie), bytes, size); },
        write_stream, [](void*, off64_t*, int) { return base::to_c(base::Errno{ESPIPE}); }, nullptr};
    if (owns_fd) {
        functions.close = [](void* cookie) { return ::close(fd_of(cookie)); };
    }
    FILE* stream = ::fopencookie(reinterpret_cast<void*>(intptr_t{fd}), mode, functions);
    if (stream != nullptr) {
        stream->_fileno = fd;  // for fileno()
    }
    return stream;
}

void follow_standard_stream(int fd) {
    if (fd < 0 || fd > STDERR_FILENO) {
        return;
    }
    FILE*& variable = fd == STDIN_FILENO ? stdin : (fd == STDOUT_FILENO ? stdout : stderr);
    StandardStream& stream = standard_streams[fd];
    const bool replaced = stream.custom != nullptr && variable == stream.custom;
    if (route_of(fd).is_ordinary() && replaced) {
        replace_stream(variable, stream.original);
    } else if (!route_of(fd).is_ordinary() && !replaced && variable->_fileno == fd) {
        if (stream.custom == nullptr) {
            stream.custom = open_stream(fd, fd == STDIN_FILENO ? "r" : "w", true);
        }
        if (stream.custom != nullptr) {
            const bool unbuffered = fd == STDERR_FILENO || ::__fbufsize(variable) == 1;
            ::setvbuf(stream.custom, nullptr,
                      unbuffered ? _IONBF : (::__flbf(variable) != 0 ? _IOLBF : _IOFBF), 0);
            stream.original = variable;
            replace_stream(variable, stream.custom);
        }
    }
}

int close_stream(FILE* stream) {
    if (!has_started() || stream == nullptr) {
        return libc::fclose(stream);
    }
    const int fd = stream->_fileno;
    if (fd >= 0 && fd <= STDERR_FILENO && standard_streams[fd].custom == stream) {
        standard_streams[fd].custom = nullptr;
    }
    if (route_of(fd).is_ordinary()) {
        return libc::fclose(stream);
    }
    const int flushed = ::__fpending(stream) != 0 ? ::fflush(stream) : 0;
    const int error = errno;
    ::__fpurge(stream);
    release_descriptor(fd);
    const int closed = libc::fclose(stream);
    errno = closed == 0 ? error : errno;
    return flushed != 0 ? flushed : closed;
}

}  // namespace hawser::preload::rsockets
