#include "libhawser/link/link_settings.hpp"

#include <bit>

#include "libhawser/errors/errors.hpp"
#include "libhawser/handles.hpp"
#include "libhawser/link/handshake.hpp"

namespace hawser::detail {
namespace {

unsigned buffers_in(size_t bytes, const LinkSettings& settings, unsigned most) {
    const auto fitting = static_cast<unsigned>(bytes / settings.buffer_size);
    return std::clamp(fitting, min_buffer_count, std::min(most, settings.buffer_count));
}

const char* fault_in(const LinkSettings& settings) {
    if (!buffers_allowed(settings.buffer_size, settings.buffer_count)) {
        return "buffer_size must be 128 bytes to 8 MiB, buffer_count 2 to 4096, and "
               "(2 * buffer_count + 4) * buffer_size at most 128 MiB";
    }
    if (settings.max_message > max_message_limit) {
        return "max_message must be at most 1 GiB";
    }
    if (settings.peer_timeout < std::chrono::milliseconds{100} ||
        settings.peer_timeout > std::chrono::days{1}) {
        return "peer_timeout must be from 100 ms to a day";
    }
    if (settings.max_waiting == 0 || settings.backlog == 0 || settings.direct_threshold == 0) {
        return "max_waiting, backlog and direct_threshold must be at least 1";
    }
    return nullptr;
}

}  // namespace

unsigned LinkSettings::first_window() const {
    return buffers_in(24 << 10, *this, 6);
}

unsigned LinkSettings::first_send_buffers() const {
    return buffers_in(12 << 10, *this, 3);
}

// A device may wait four times what it is told. Its eight tries still outlast the wait for an answer.
unsigned LinkSettings::longest_ack_timeout() const {
    constexpr std::chrono::nanoseconds unit{4096};
    const auto time_for_answer = std::chrono::nanoseconds{peer_timeout} * (watch_periods - 2) / watch_periods;
    const auto units = static_cast<uint64_t>(time_for_answer / 4 / unit);
    return std::min(static_cast<unsigned>(std::bit_width(units)) - 1, 31U);
}

Result<> check_settings(const LinkSettings& settings, Step step) noexcept {
    if (const char* fault = fault_in(settings)) {
        return make_error(std::errc::invalid_argument, {step}, fault, "change the LinkOptions");
    }
    return {};
}

const LinkSettings& Handles::settings(const LinkOptions& options) {
    static const LinkSettings defaults;
    return options.settings_ ? *options.settings_ : defaults;
}

}  // namespace hawser::detail

namespace hawser {

LinkOptions::LinkOptions() noexcept = default;
LinkOptions::LinkOptions(LinkOptions&& other) noexcept = default;
LinkOptions::~LinkOptions() = default;

LinkOptions::LinkOptions(const LinkOptions& other)
    : settings_(other.settings_ ? std::make_unique<detail::LinkSettings>(*other.settings_) : nullptr) {}

LinkOptions& LinkOptions::operator=(LinkOptions other) noexcept {
    settings_ = std::move(other.settings_);
    return *this;
}

detail::LinkSettings& LinkOptions::settings() {
    if (!settings_) {
        settings_ = std::make_unique<detail::LinkSettings>();
    }
    return *settings_;
}

LinkOptions& LinkOptions::buffer_size(std::size_t bytes) {
    settings().buffer_size = bytes;
    return *this;
}

LinkOptions& LinkOptions::buffer_count(unsigned buffers) {
    settings().buffer_count = buffers;
    return *this;
}

LinkOptions& LinkOptions::max_message(std::size_t bytes) {
    settings().max_message = bytes;
    return *this;
}

LinkOptions& LinkOptions::max_waiting(unsigned operations) {
    settings().max_waiting = operations;
    return *this;
}

LinkOptions& LinkOptions::direct_threshold(std::size_t bytes) {
    settings().direct_threshold = bytes;
    return *this;
}

LinkOptions& LinkOptions::peer_timeout(std::chrono::milliseconds time) {
    settings().peer_timeout = time;
    return *this;
}

LinkOptions& LinkOptions::source(std::string_view address) {
    settings().connection.source = address;
    return *this;
}

LinkOptions& LinkOptions::backlog(unsigned links) {
    settings().backlog = links;
    return *this;
}

LinkOptions& LinkOptions::tag(const LinkTag& tag) {
    settings().tag = tag;
    return *this;
}

LinkOptions& LinkOptions::connection(const Options& options) {
    const detail::ConnectSettings& given = detail::Access::settings(options);
    detail::ConnectSettings& own = settings().connection;
    if (!given.source.empty()) {
        own.source = given.source;
    }
    own.resolve_timeout = given.resolve_timeout;
    own.reuse_address = given.reuse_address;
    own.tos = given.tos;
    own.ack_timeout = given.ack_timeout;
    own.retry_count = given.retry_count;
    return *this;
}

}  // namespace hawser
