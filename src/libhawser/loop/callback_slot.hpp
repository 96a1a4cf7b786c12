// A callback of the program's that may replace or remove itself while it runs.
#pragma once

#include <hawser/callback.hpp>

#include "common/base/scope_exit.hpp"

namespace hawser::detail {

template <class Signature>
class CallbackSlot {
public:
    void set(Callback<Signature> callback) {
        filled_ = static_cast<bool>(callback);
        replaced_ = running_;
        (running_ ? next_ : current_) = std::move(callback);
    }

    explicit operator bool() const { return filled_; }
    [[nodiscard]] bool is_running() const { return running_; }

    // The caller keeps this object alive, and doesn't call again from inside.
    template <class Argument>
    void operator()(Argument&& argument) {
        call_with([&]() -> Argument&& { return std::forward<Argument>(argument); });
    }

    // The same with what make() returns, which saves a move.
    template <class Make>
    void call_with(Make make) {
        running_ = true;
        const base::ScopeExit afterwards{[this] {
            // The old callback's captures may own the caller, so it counts as running until they have gone.
            while (replaced_) [[unlikely]] {
                replaced_ = false;
                current_ = std::move(next_);
            }
            running_ = false;
        }};
        current_(make());
    }

private:
    Callback<Signature> current_;
    Callback<Signature> next_;  // set while current_ runs
    bool filled_ = false;
    bool running_ = false;
    bool replaced_ = false;
};

}  // namespace hawser::detail
