// Errors as values: a result is either what was asked for or an errno.
#pragma once

#include <cerrno>
#include <optional>
#include <type_traits>
#include <utility>

namespace hawser::base {

struct [[nodiscard]] Errno {
    int code;
};

// Call this straight after the failure, before any clean-up can overwrite errno.
inline Errno last_errno() {
    return {errno != 0 ? errno : EIO};
}

template <class T>
class [[nodiscard]] Result {
public:
    template <class U = T>
        requires(std::is_convertible_v<U, T> && !std::is_same_v<std::remove_cvref_t<U>, Result>)
    Result(U&& value) : value_(std::in_place, std::forward<U>(value)) {}
    Result(Errno error) : error_(error.code) {}

    explicit operator bool() const { return value_.has_value(); }
    [[nodiscard]] int error() const { return error_; }  // 0 on success

    T& operator*() & { return *value_; }
    const T& operator*() const& { return *value_; }
    T operator*() && { return std::move(*value_); }
    T* operator->() { return &*value_; }
    const T* operator->() const { return &*value_; }

private:
    std::optional<T> value_;
    int error_ = 0;
};

template <>
class [[nodiscard]] Result<void> {
public:
    Result() = default;
    Result(Errno error) : error_(error.code) {}

    explicit operator bool() const { return error_ == 0; }
    [[nodiscard]] int error() const { return error_; }  // 0 on success
    void operator*() const {}

private:
    int error_ = 0;
};

using Status = Result<void>;

// For system calls, which return a negative number and set errno.
template <class T>
Result<T> from_syscall(T returned) {
    if (returned < 0) {
        return last_errno();
    }
    return returned;
}

}  // namespace hawser::base

// Yields the value of a Result, or returns its error from the enclosing function.
#define HAWSER_TRY(...)                                         \
    __extension__({                                             \
        auto hawser_tried = (__VA_ARGS__);                      \
        if (!hawser_tried) {                                    \
            return ::hawser::base::Errno{hawser_tried.error()}; \
        }                                                       \
        *std::move(hawser_tried);                               \
    })
