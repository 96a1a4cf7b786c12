// The library's one way into its public handles. A handle names Access as its friend, and calls what it holds
// `state_`.
#pragma once

#include <type_traits>
#include <utility>

#include <hawser/error.hpp>

namespace hawser::detail {

struct Access {
    using ErrorDetails = Error::Details;

    // Calls a private constructor.
    template <class Handle, class... Arguments>
    static Handle make(Arguments&&... arguments) {
        return Handle(std::forward<Arguments>(arguments)...);
    }

    template <class Handle>
    static auto& state(Handle& handle) {
        return handle.state_;
    }

    // An options object allocates its settings only when one is changed.
    template <class Options>
    static const auto& settings(const Options& options) {
        static const typename decltype(options.state_)::element_type defaults;
        return options.state_ ? *options.state_ : defaults;
    }

    static std::shared_ptr<const ErrorDetails>& details(Error& error) { return error.details_; }
    static size_t& transferred(Error& error) { return error.transferred_; }
};

}  // namespace hawser::detail
