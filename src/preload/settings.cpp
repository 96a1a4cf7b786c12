#include "preload/settings.hpp"

#include <strings.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <span>

#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/base/text_file.hpp"
#include "common/base/threads/first_use.hpp"
#include "common/base/whole_number.hpp"

namespace hawser::preload {
namespace {

constexpr const char* usual_config = "/etc/rdma/rsocket/preload_config";
constexpr size_t most_complaints_about_config = 10;

std::atomic<const Settings*> settings_in_use{nullptr};

const char* variable(const char* name) {
    const char* value = ::secure_getenv(name);
    return value != nullptr && *value != '\0' ? value : nullptr;
}

int number_setting(const char* name, Settings& read) {
    const char* text = variable(name);
    const int value = text != nullptr ? base::whole_number<int>(text).value_or(-1) : 0;
    if (value < 0) {
        read.complaints.push_back(
            base::format("ignoring %s=%.40s, which is not a whole number from 0 up", name, text));
    }
    return std::max(value, 0);
}

std::optional<Policy> named_policy() {
    const char* text = variable("HAWSER_PRELOAD");
    if (text == nullptr || ::strcasecmp(text, "prefer") == 0) {
        return Policy::prefer;
    }
    if (::strcasecmp(text, "require") == 0) {
        return Policy::require;
    }
    return ::strcasecmp(text, "off") == 0 ? std::optional{Policy::off} : std::nullopt;
}

Config config_setting(Settings& read) {
    const char* chosen = variable("HAWSER_PRELOAD_CONFIG");
    const char* path = chosen != nullptr ? chosen : usual_config;
    const base::Result<std::string> text = base::read_file(path, false);
    if (!text && chosen == nullptr && (text.error() == ENOENT || text.error() == ENOTDIR)) {
        return {};
    }
    if (!text) {
        read.complaints.push_back(base::format("%s can't be read, so it selects no program: %s", path,
                                               base::errno_text(text.error()).c_str()));
        return Config::unreadable();
    }
    Config config = Config::parse(*text);
    for (const Config::Complaint& complaint : std::span{config.complaints()}.first(
             std::min(config.complaints().size(), most_complaints_about_config))) {
        read.complaints.push_back(
            base::format("ignoring %s line %zu: %s", path, complaint.line, complaint.why.c_str()));
    }
    if (config.rules().empty() && !config.complaints().empty()) {
        read.complaints.push_back(
            base::format("%s has no line that can be used, so it selects no program", path));
    }
    return config;
}

}  // namespace

Settings read_settings() {
    Settings read;
    read.policy = named_policy().value_or(Policy::prefer);
    if (!named_policy()) {
        read.complaints.push_back(base::format(
            "HAWSER_PRELOAD=%.40s is not prefer, require or off; using prefer", variable("HAWSER_PRELOAD")));
    }
    read.config = config_setting(read);
    read.fork_mode = number_setting("RDMAV_FORK_SAFE", read) != 0;
    read.send_queue = number_setting("RS_SQ_SIZE", read);
    read.receive_queue = number_setting("RS_RQ_SIZE", read);
    read.inline_size = number_setting("RS_INLINE", read);
    return read;
}

const Settings& settings() {
    return base::at_first_use([] {
        base::log_enabled(base::LogLevel::info);  // reads HAWSER_LOG before a server clears its environment
        const auto* read = new Settings{read_settings()};
        for (const std::string& complaint : read->complaints) {
            HAWSER_LOG(error, "preload: %s", complaint.c_str());
        }
        return settings_in_use = read;
    });
}

Policy expected_policy() {
    const Settings* in_use = settings_in_use;
    return in_use != nullptr ? in_use->policy : named_policy().value_or(Policy::prefer);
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
