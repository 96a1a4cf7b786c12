// How much of select()'s sets may be touched.
#pragma once

#include <fcntl.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

namespace hawser::base {

// The kernel goes no further than the process's descriptor table reaches, and programs that pass
// getdtablesize() with a plain fd_set rely on it. Goes round libc, whose calls the preload replaces.
inline int select_limit(int count) {
    if (count <= FD_SETSIZE) {
        return count;
    }
    std::array<char, 1024> status{};
    const long file = ::syscall(SYS_openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC);
    ::syscall(SYS_read, file, status.data(), status.size() - 1);
    ::syscall(SYS_close, file);
    const char* line = std::strstr(status.data(), "FDSize:");
    const long table = line != nullptr ? std::strtol(line + std::strlen("FDSize:"), nullptr, 10) : count;
    return static_cast<int>(std::min<long>(count, table));
}

}  // namespace hawser::base
