// The shape of every rsocket entry point.
#pragma once

#include "base/c_edge.hpp"
#include "rsocket/sleep.hpp"

namespace hawser::rdmacm {

// A call that succeeds leaves errno as it was, as libc's socket calls do.
template <class Body>
auto enter_rsocket(Body&& body) {
    const int saved = errno;
    auto result = [&] {
        const rsocket::Inside inside;
        return base::guarded(std::forward<Body>(body));
    }();
    errno = saved;
    return base::to_c(std::move(result));
}

}  // namespace hawser::rdmacm
