#include "common/base/log.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <iterator>

#include "common/base/threads/muted_signal.hpp"

namespace hawser::base {
namespace {

constexpr const char* level_names[] = {"off", "error", "info", "debug"};
constexpr size_t longest_message = 1024;

int level_from_environment() {
    const char* setting = ::secure_getenv("HAWSER_LOG");
    if (setting == nullptr || *setting == '\0') {
        return static_cast<int>(LogLevel::off);
    }
    for (size_t level = 0; level < std::size(level_names); ++level) {
        if (::strcasecmp(setting, level_names[level]) == 0) {
            return static_cast<int>(level);
        }
    }
    log_line(LogLevel::error, "HAWSER_LOG=%.40s is not off, error, info or debug; using error", setting);
    return static_cast<int>(LogLevel::error);
}

// A closed pipe, or a limit on the size of files, must not kill the program for a line of ours. The raw call
// doesn't act on cancellation.
void write_without_signals(const char* line, size_t length) {
    const MutedSignal muted{SIGPIPE, SIGXFSZ};
    ::syscall(SYS_write, STDERR_FILENO, line, length);
}

}  // namespace

int read_log_level() {
    int chosen = chosen_log_level.load(std::memory_order_relaxed);
    if (chosen == log_level_unread) {
        chosen = level_from_environment();
        chosen_log_level.store(chosen, std::memory_order_relaxed);
    }
    return chosen;
}

void log_line(LogLevel level, const char* pattern, ...) {
    const int saved = errno;
    char message[longest_message];
    va_list arguments;
    va_start(arguments, pattern);
    std::vsnprintf(message, sizeof message, pattern, arguments);
    va_end(arguments);

    timespec now{};
    ::clock_gettime(CLOCK_MONOTONIC, &now);
    char line[(4 * longest_message) + 80];
    int length = std::snprintf(line, sizeof line, "hawser[%d] %lld.%06ld %s: ", ::getpid(),
                               static_cast<long long>(now.tv_sec), now.tv_nsec / 1000,
                               level_names[static_cast<int>(level)]);
    for (const char* letter = message; *letter != '\0'; ++letter) {
        if (*letter >= ' ' && *letter <= '~') {
            line[length++] = *letter;
        } else {
            length += std::snprintf(line + length, 5, "\\x%02x", static_cast<unsigned char>(*letter));
        }
    }
    line[length++] = '\n';
    write_without_signals(line, static_cast<size_t>(length));
    errno = saved;
}

}  // namespace hawser::base
