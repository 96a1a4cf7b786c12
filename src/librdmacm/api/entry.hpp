// The shape of every rdma_* entry point: check, call, report, set errno.
#pragma once

#include "common/base/c_edge.hpp"
#include "common/base/c_enum.hpp"
#include "librdmacm/api/report.hpp"
#include "librdmacm/cm/id.hpp"

namespace hawser::rdmacm {

using base::checked_enum;
using diagnose::Step;

template <class Body>
auto enter(const Call& call, Body&& body) {
    auto result = base::guarded(std::forward<Body>(body));
    if (!result) {
        report_failure(call, result.error());
    }
    return base::to_c(std::move(result));
}

// The body gets the call's id. NULL for that, or for any of `required`, is EINVAL.
template <class Body, class... Pointer>
int enter_id(const Call& call, Body&& body, Pointer... required) {
    return enter(call, [&]() -> base::Status {
        if (call.id == nullptr || (... || (required == nullptr))) {
            return base::Errno{EINVAL};
        }
        return body(cm::Id::from(*call.id));
    });
}

// For calls that return nothing. They run on the way out of a failure, so they keep its errno.
template <class Object, class Body>
void enter_quietly(Object* object, Body&& body) {
    if (object != nullptr) {
        const int saved = errno;
        const base::CancelShield shield;
        body();
        errno = saved;
    }
}

inline cm::EventChannel* channel_from(rdma_event_channel* channel) {
    return static_cast<cm::EventChannel*>(channel);
}

// Stores a new object for the caller, unless there is nowhere to put it.
template <class Pointer, class Make>
base::Status produce(Pointer* destination, Make&& make) {
    if (destination == nullptr) {
        return base::Errno{EINVAL};
    }
    *destination = HAWSER_TRY(make()).release();
    return {};
}

}  // namespace hawser::rdmacm
