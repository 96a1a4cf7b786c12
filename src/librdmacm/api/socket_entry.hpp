// The shape of every rsocket entry point.
#pragma once

#include "common/base/c_edge.hpp"
#include "librdmacm/api/report.hpp"
#include "librdmacm/rsocket/poll/sleep.hpp"

namespace hawser::rdmacm {

// `name` is the call that the program made, or null for one whose failure is only an answer.
template <class Value>
auto leave_rsocket(base::Result<Value> result, const char* name) {
    if (!result && name != nullptr) {
        report_socket_failure(name, result.error());
    }
    return base::to_c(std::move(result));
}

// A call that succeeds leaves errno as it was, as libc's socket calls do.
template <class Body>
auto enter_rsocket(Body&& body, const char* name = __builtin_FUNCTION()) {
    const int saved = errno;
    auto result = [&] {
        const rsocket::Inside inside;
        return base::guarded(std::forward<Body>(body));
    }();
    errno = saved;
    return leave_rsocket(std::move(result), name);
}

}  // namespace hawser::rdmacm
