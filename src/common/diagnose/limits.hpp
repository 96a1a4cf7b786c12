// The limits on this process that can refuse it a verbs object.
#pragma once

#include <optional>

#include "common/diagnose/diagnose.hpp"
#include "common/diagnose/survey.hpp"

namespace hawser::diagnose {

// Nothing if no limit could give the failure.
std::optional<Diagnosis> explain_by_limits(const Failure& failure, const Machine& machine);

// `wanted` is the size that was refused, or 0.
Diagnosis locked_memory_fault(const kernel::LockedMemory& memory, size_t wanted);

// States the limit and its use.
Diagnosis cgroup_limit_words(const kernel::CgroupLimit& limit);

// Whether it leaves no room for one more connection, which needs a domain, two queues and a QP.
bool is_exhausted(const kernel::CgroupLimit& limit);

}  // namespace hawser::diagnose
