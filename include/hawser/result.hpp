// Either what was asked for or an Error, in the manner of std::expected.
#pragma once

#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

#include <hawser/error.hpp>

namespace hawser {

template <class T = void>
class [[nodiscard]] Result {
public:
    template <class U = T>
        requires(std::is_convertible_v<U, T> && !std::is_same_v<std::remove_cvref_t<U>, Result> &&
                 !std::is_same_v<std::remove_cvref_t<U>, Error>)
    Result(U&& value) : held_(std::in_place_index<0>, std::forward<U>(value)) {}
    Result(Error error) noexcept : held_(std::in_place_index<1>, std::move(error)) {}

    [[nodiscard]] bool has_value() const noexcept { return held_.index() == 0; }
    explicit operator bool() const noexcept { return has_value(); }
    [[nodiscard]] const Error& error() const { return std::get<1>(held_); }

    // Each of these throws hawser::Exception if there is no value.
    T& value() & { return check(), std::get<0>(held_); }
    const T& value() const& { return check(), std::get<0>(held_); }
    T value() && { return std::move(value()); }
    T& operator*() & { return value(); }
    const T& operator*() const& { return value(); }
    T operator*() && { return std::move(value()); }
    T* operator->() { return &value(); }
    const T* operator->() const { return &value(); }

private:
    void check() const {
        if (!has_value()) {
            throw Exception{error()};
        }
    }

    std::variant<T, Error> held_;
};

template <>
class [[nodiscard]] Result<void> {
public:
    Result() noexcept {}  // NOLINT(modernize-use-equals-default): Result{} must not zero the unused error
    Result(Error error) noexcept : error_(std::move(error)) {}

    [[nodiscard]] bool has_value() const noexcept { return !error_; }
    explicit operator bool() const noexcept { return has_value(); }
    [[nodiscard]] const Error& error() const { return error_.value(); }

    void value() const {
        if (error_) {
            throw Exception{*error_};
        }
    }
    void operator*() const { value(); }

private:
    std::optional<Error> error_;
};

}  // namespace hawser
