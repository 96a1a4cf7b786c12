// The library's way into its public handles. A handle names this as its friend.
#pragma once

#include <utility>

#include <hawser/listener.hpp>

#include "libhawser/connect/connect_settings.hpp"

namespace hawser::detail {

struct Access {
    using ErrorDetails = Error::Details;

    // Calls a private constructor.
    template <class Handle, class... Arguments>
    static Handle make(Arguments&&... arguments) {
        return Handle(std::forward<Arguments>(arguments)...);
    }

    static const std::shared_ptr<Reactor>& reactor(const Loop& loop) { return loop.reactor_; }
    static const ConnectSettings& settings(const Options& options);
    static std::unique_ptr<Endpoint>& endpoint(Request& request) { return request.endpoint_; }
    static std::shared_ptr<const ErrorDetails>& details(Error& error) { return error.details_; }
    static size_t& transferred(Error& error) { return error.transferred_; }

    template <class Handle>
    static const auto& route(const Handle& destination) {
        return destination.route_;
    }
};

}  // namespace hawser::detail
