// Errors are values that say what failed, between whom, why, and what to do about it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <hawser/address.hpp>
#include <hawser/bytes.hpp>
#include <hawser/export.hpp>

namespace hawser {

// New steps are added at the end.
enum class Step {
    set_up,
    parse_address,
    look_up_name,
    bind,
    listen,
    resolve_address,
    resolve_route,
    create_queues,
    connect,
    accept,
    handshake,
    register_memory,
    send,
    receive,
    read,
    write,
    join,
    close,
    wait,
};

HAWSER_API const char* to_string(Step step) noexcept;  // "resolve address"

class HAWSER_API Error {
public:
    Error(std::errc code, Step step) noexcept : code_(static_cast<int>(code)), step_(step) {}

    // Compares with std::errc: timed_out, operation_canceled, connection_refused and so on.
    [[nodiscard]] std::error_code code() const noexcept { return {code_, std::generic_category()}; }
    [[nodiscard]] Step step() const noexcept { return step_; }

    [[nodiscard]] Address local_address() const noexcept;  // either is empty if not known
    [[nodiscard]] Address peer_address() const noexcept;
    [[nodiscard]] std::string_view cause() const noexcept;
    [[nodiscard]] std::string_view fix() const noexcept;  // empty if there is nothing to advise

    // What came with a reject: the InfiniBand reason number (or 0), and the peer's private data.
    [[nodiscard]] int reject_reason() const noexcept;
    [[nodiscard]] Bytes peer_data() const noexcept;

    // How many bytes a transfer had accepted or delivered before it failed.
    [[nodiscard]] std::size_t transferred() const noexcept { return transferred_; }

    // Of a batch: how many of its first entries are done, and the entry for which it was refused.
    [[nodiscard]] std::size_t entries_done() const noexcept;
    [[nodiscard]] std::optional<std::size_t> bad_entry() const noexcept;

    // All of the above on one line, safe to print.
    [[nodiscard]] std::string message() const;

    friend bool operator==(const Error& error, std::errc code) noexcept {
        return error.code_ == static_cast<int>(code);
    }

private:
    friend struct detail::Access;
    struct Details;

    int code_;
    Step step_;
    std::size_t transferred_ = 0;
    std::shared_ptr<const Details> details_;
};

// Thrown only on request: by Result::value(), Operation::get() and Loop's constructor.
class HAWSER_API Exception : public std::system_error {
public:
    explicit Exception(Error error);
    ~Exception() override;

    [[nodiscard]] const Error& error() const noexcept { return error_; }
    [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

private:
    Error error_;
    std::runtime_error message_;
};

}  // namespace hawser
