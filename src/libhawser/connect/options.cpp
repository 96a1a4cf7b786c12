#include <hawser/options.hpp>

#include "libhawser/access.hpp"
#include "libhawser/connect/connect_settings.hpp"
#include "libhawser/errors/errors.hpp"

namespace hawser {

Result<> detail::check_ranges(const ConnectSettings& settings, Step step) noexcept {
    constexpr unsigned plenty = 1U << 24;
    const struct {
        const char* name;
        unsigned value, least, most;
    } ranges[] = {
        {"backlog", settings.backlog, 1, plenty},
        {"send_depth", settings.send_depth, 1, plenty},
        {"receive_depth", settings.receive_depth, 1, plenty},
        {"scatter_gather", settings.scatter_gather, 1, plenty},
        {"tos", settings.tos.value_or(0), 0, 255},
        {"ack_timeout", settings.ack_timeout.value_or(0), 0, 31},
        {"retry_count", settings.retry_count.value_or(0), 0, 7},
        {"rnr_retry_count", settings.rnr_retry_count, 0, 7},
    };
    for (const auto& [name, value, least, most] : ranges) {
        if (value < least || value > most) {
            return format_error(std::errc::invalid_argument, {step}, "",
                                "%s is %u, and must be from %u to %u", name, value, least, most);
        }
    }
    return {};
}

Options::Options() noexcept = default;
Options::Options(Options&& other) noexcept = default;
Options::~Options() = default;

Options::Options(const Options& other)
    : state_(other.state_ ? std::make_unique<detail::ConnectSettings>(*other.state_) : nullptr) {}

Options& Options::operator=(Options other) noexcept {
    state_.swap(other.state_);
    return *this;
}

detail::ConnectSettings& Options::settings() {
    if (!state_) {
        state_ = std::make_unique<detail::ConnectSettings>();
    }
    return *state_;
}

Options& Options::private_data(Bytes data) {
    settings().private_data.assign(data.begin(), data.end());
    return *this;
}

Options& Options::source(std::string_view address) {
    settings().source = address;
    return *this;
}

Options& Options::resolve_timeout(std::chrono::milliseconds total) {
    settings().resolve_timeout = total;
    return *this;
}

Options& Options::before_connect(std::function<Result<>(Connection&)> hook) {
    settings().before_connect = std::move(hook);
    return *this;
}

Options& Options::backlog(unsigned requests) {
    settings().backlog = requests;
    return *this;
}

Options& Options::reuse_address(bool reuse) {
    settings().reuse_address = reuse;
    return *this;
}

Options& Options::send_depth(unsigned requests) {
    settings().send_depth = requests;
    return *this;
}

Options& Options::receive_depth(unsigned requests) {
    settings().receive_depth = requests;
    return *this;
}

Options& Options::scatter_gather(unsigned entries) {
    settings().scatter_gather = entries;
    return *this;
}

Options& Options::inline_size(unsigned bytes) {
    settings().inline_size = bytes;
    return *this;
}

Options& Options::read_depth(unsigned reads) {
    settings().read_depth = reads;
    return *this;
}

Options& Options::tos(unsigned type_of_service) {
    settings().tos = type_of_service;
    return *this;
}

Options& Options::ack_timeout(unsigned exponent) {
    settings().ack_timeout = exponent;
    return *this;
}

Options& Options::retry_count(unsigned retries) {
    settings().retry_count = retries;
    return *this;
}

Options& Options::rnr_retry_count(unsigned retries) {
    settings().rnr_retry_count = retries;
    return *this;
}

Options& Options::private_domain(bool is_private) {
    settings().domain = is_private ? detail::Domain::Kind::own : detail::Domain::Kind::shared;
    return *this;
}

Options& Options::customize_qp(std::function<void(ibv_context*, ibv_qp_init_attr&)> hook) {
    settings().customize_qp = std::move(hook);
    return *this;
}

}  // namespace hawser
