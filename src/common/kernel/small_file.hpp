// Files that one read() takes whole, as those of sysfs and /proc.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>

#include "common/base/fd.hpp"

namespace hawser::kernel {

// Without its last newline.
inline base::Result<std::string> read_small_file(const std::string& path) {
    const base::Fd file = HAWSER_TRY(base::Fd::adopt(::open(path.c_str(), O_RDONLY | O_CLOEXEC)));
    char bytes[4096];
    const ssize_t size = HAWSER_TRY(base::from_syscall(::read(file.get(), bytes, sizeof bytes)));
    std::string text(bytes, static_cast<size_t>(size));
    if (text.ends_with('\n')) {
        text.pop_back();
    }
    return text;
}

// Empty if it can't be read.
inline std::string small_file_text(const std::string& path) {
    auto text = read_small_file(path);
    return text ? *std::move(text) : std::string{};
}

}  // namespace hawser::kernel
