// The transport's way into its public handles.
#pragma once

#include <hawser/link.hpp>

#include "libhawser/access.hpp"

namespace hawser::detail {

struct Handles {
    // Calls a private constructor.
    template <class Handle, class Inside>
    static Handle make(Inside&& inside) {
        return Handle(std::forward<Inside>(inside));
    }

    template <class Handle>
    static auto& state(Handle& handle) {
        return handle.state_;
    }

    template <class Handle>
    static auto& block(Handle& message) {
        return message.block_;
    }

    static const LinkSettings& settings(const LinkOptions& options);
};

}  // namespace hawser::detail
