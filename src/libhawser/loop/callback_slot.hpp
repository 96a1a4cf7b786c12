// A callback of the program's that may replace or remove itself while it runs.
#pragma once

#include <hawser/callback.hpp>

#include "common/base/scope_exit.hpp"

namespace hawser::detail {

template <class Signature>
class CallbackSlot {
public:
    void set(Callback<Signature> callback) {
        ++version_;
        filled_ = static_cast<bool>(callback);
        callback_ = std::move(callback);
    }

    explicit operator bool() const { return filled_; }

    // The caller keeps this object alive, and doesn't call again from inside.
    template <class Argument>
    void operator()(Argument&& argument) {
        Callback<Signature> running = std::move(callback_);
        const base::ScopeExit put_back{[this, &running, version = version_] {
            if (version == version_) {
                callback_ = std::move(running);
            }
        }};
        running(std::forward<Argument>(argument));
    }

private:
    Callback<Signature> callback_;
    unsigned version_ = 0;
    bool filled_ = false;
};

}  // namespace hawser::detail
