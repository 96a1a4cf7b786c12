// The line that HAWSER_LOG=error gives when an rsocket can't be set up, with the cause and the fix.
#pragma once

#include "common/base/c_edge.hpp"
#include "common/base/log.hpp"
#include "common/diagnose/diagnose.hpp"

namespace hawser::rsocket {

inline void report(const char* subject, const diagnose::Failure& failure) {
    if (base::log_enabled(base::LogLevel::error)) {
        static_cast<void>(base::guarded([&]() -> base::Status {
            const diagnose::Diagnosis found = diagnose::explain(failure);
            HAWSER_LOG(error, "%s: %s%s%s", subject, found.what.c_str(),
                       found.fix.empty() ? "" : ". Fix: ", found.fix.c_str());
            return {};
        }));
    }
}

}  // namespace hawser::rsocket
