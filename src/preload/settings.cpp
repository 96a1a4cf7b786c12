#include "preload/settings.hpp"

#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "base/fd.hpp"
#include "base/first_use.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/whole_number.hpp"
#include "preload/libc.hpp"

namespace hawser::preload {
namespace {

constexpr const char* usual_config = "/etc/rdma/rsocket/preload_config";
constexpr size_t largest_config = 1 << 20;

const char* variable(const char* name) {
    const char* value = ::secure_getenv(name);
    return value != nullptr && *value != '\0' ? value : nullptr;
}

int number_setting(const char* name) {
    const char* text = variable(name);
    if (text == nullptr) {
        return 0;
    }
    const int value = base::whole_number<int>(text).value_or(-1);
    if (value < 0) {
        HAWSER_LOG(error, "preload: ignoring %s=%.40s, which is not a whole number from 0 up", name, text);
        return 0;
    }
    return value;
}

Policy policy_setting() {
    const char* text = variable("HAWSER_PRELOAD");
    if (text == nullptr || ::strcasecmp(text, "prefer") == 0) {
        return Policy::prefer;
    }
    if (::strcasecmp(text, "require") == 0) {
        return Policy::require;
    }
    if (::strcasecmp(text, "off") == 0) {
        return Policy::off;
    }
    // Always shown: a misspelt "require" would otherwise allow TCP unnoticed.
    base::log_line(base::LogLevel::error,
                   "preload: HAWSER_PRELOAD=%.40s is not prefer, require or off; using prefer", text);
    return Policy::prefer;
}

base::Result<std::string> read_config_file(const char* path) {
    const base::Fd file = HAWSER_TRY(base::Fd::adopt(::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)));
    std::string text;
    char block[4096];
    while (const ssize_t got = HAWSER_TRY(base::from_syscall(libc::read(file.get(), +block, sizeof block)))) {
        text.append(block, got);
        if (text.size() > largest_config) {
            return base::Errno{EFBIG};
        }
    }
    return text;
}

Config config_setting() {
    const char* chosen = variable("HAWSER_PRELOAD_CONFIG");
    const char* path = chosen != nullptr ? chosen : usual_config;
    const base::Result<std::string> text = read_config_file(path);
    if (!text) {
        if (chosen != nullptr || text.error() != ENOENT) {
            HAWSER_LOG(error, "preload: ignoring %s: %s", path, base::errno_text(text.error()).c_str());
        }
        return {};
    }
    Config config = Config::parse(*text);
    for (const Config::Complaint& complaint : config.complaints()) {
        HAWSER_LOG(error, "preload: ignoring %s line %zu: %s", path, complaint.line, complaint.why.c_str());
    }
    return config;
}

Settings read_settings() {
    base::log_enabled(base::LogLevel::info);  // reads HAWSER_LOG before a server clears its environment
    Settings read;
    const char* log = variable("HAWSER_LOG");
    read.silent = log != nullptr && ::strcasecmp(log, "off") == 0;
    read.policy = policy_setting();
    read.fork_mode = number_setting("RDMAV_FORK_SAFE") != 0;
    if (const int patience = number_setting("HAWSER_PRELOAD_TIMEOUT"); patience != 0) {
        read.patience = std::chrono::milliseconds{patience};
    }
    read.send_queue = number_setting("RS_SQ_SIZE");
    read.receive_queue = number_setting("RS_RQ_SIZE");
    read.inline_size = number_setting("RS_INLINE");
    read.config = config_setting();
    return read;
}

}  // namespace

const Settings& settings() {
    return base::at_first_use([] { return new Settings{read_settings()}; });
}

bool host_has_rdma_cm() {
    enum Answer { unknown, no, yes };
    static std::atomic<Answer> answer{unknown};
    if (answer.load(std::memory_order_relaxed) == unknown) {
        const int saved = errno;
        Answer expected = unknown;
        answer.compare_exchange_strong(expected, ::access("/dev/infiniband/rdma_cm", F_OK) == 0 ? yes : no);
        errno = saved;
    }
    return answer.load(std::memory_order_relaxed) == yes;
}

}  // namespace hawser::preload
