#include <hawser/error.hpp>

#include <cstring>
#include <iterator>

#include "common/base/text.hpp"
#include "libhawser/errors/error_details.hpp"

namespace hawser {

std::string Bytes::printable() const {
    return base::printable(text());
}

const char* to_string(Step step) noexcept {
    static constexpr const char* names[] = {
        "set up",        "parse address", "look up name", "bind",   "listen",    "resolve address",
        "resolve route", "create queues", "connect",      "accept", "handshake", "register memory",
        "send",          "receive",       "read",         "write",  "join",      "close",
        "wait",
    };
    static_assert(std::size(names) == static_cast<size_t>(Step::wait) + 1);
    return static_cast<size_t>(step) < std::size(names) ? names[static_cast<size_t>(step)] : "unknown step";
}

Address Error::local_address() const noexcept {
    return details_ ? details_->local : Address{};
}

Address Error::peer_address() const noexcept {
    return details_ ? details_->peer : Address{};
}

std::string_view Error::cause() const noexcept {
    return details_ ? std::string_view{details_->cause} : std::strerror(code_);
}

std::string_view Error::fix() const noexcept {
    return details_ ? details_->fix : std::string_view{};
}

int Error::reject_reason() const noexcept {
    return details_ ? details_->reject_reason : 0;
}

Bytes Error::peer_data() const noexcept {
    return details_ ? Bytes{details_->peer_data} : Bytes{};
}

std::size_t Error::entries_done() const noexcept {
    return details_ ? details_->entries_done : 0;
}

std::optional<std::size_t> Error::bad_entry() const noexcept {
    return details_ ? details_->bad_entry : std::nullopt;
}

std::string Error::message() const {
    const std::string local = local_address().to_string();
    const std::string peer = peer_address().to_string();
    std::string text = to_string(step_);
    if (!local.empty() && !peer.empty()) {
        text += " (" + local + " -> " + peer + ")";
    } else if (!local.empty() || !peer.empty()) {
        text += " (" + local + peer + ")";
    }
    text.append(": ").append(cause());
    if (!fix().empty()) {
        text.append(". Fix: ").append(fix());
    }
    return text;
}

Exception::Exception(Error error)
    : std::system_error(error.code()), error_(std::move(error)), message_(error_.message()) {}

Exception::~Exception() = default;

}  // namespace hawser
