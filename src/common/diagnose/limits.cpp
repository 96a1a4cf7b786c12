#include "common/diagnose/limits.hpp"

#include <cerrno>

#include "common/base/text.hpp"
#include "common/diagnose/topology.hpp"
#include "common/diagnose/words.hpp"

namespace hawser::diagnose {
namespace {

bool makes_objects(Step step) {
    return step == Step::register_memory || step == Step::create_qp;
}

bool may_open_a_device(Step step) {
    return step == Step::open || step == Step::bind || step == Step::resolve_address;
}

std::optional<Diagnosis> explain_memory(const Failure& failure, const kernel::LockedMemory& memory) {
    if (!memory.limit || (failure.error != ENOMEM && (failure.error != EPERM || *memory.limit != 0))) {
        return std::nullopt;
    }
    constexpr uint64_t rounding = 2 * 65536;  // a part of the largest page at each end
    if (failure.memory_length != 0 && failure.memory_length < *memory.limit &&
        memory.pinned + failure.memory_length + rounding <= *memory.limit) {
        return std::nullopt;
    }
    Diagnosis diagnosis = locked_memory_fault(memory, failure.memory_length);
    if (failure.memory_length == 0) {
        diagnosis.what += base::format(" (%s is pinned), or else memory or the device's queues have run out",
                                       size_text(memory.pinned).c_str());
    }
    return diagnosis;
}

// The limit with the least room, on the device of the local address if that is known.
const kernel::CgroupLimit* tightest_limit(const Failure& failure, const Machine& machine) {
    const auto local = find_address(machine, failure.local);
    const auto port = local ? serving_port(machine, local->interface, failure.local) : std::nullopt;
    const kernel::CgroupLimit* tightest = nullptr;
    for (const kernel::CgroupLimit& limit : machine.cgroup_limits) {
        const bool applies = (!port || port->device.name == limit.most.device) &&
                             (may_open_a_device(failure.step) || limit.most.resource == "hca_object");
        if (applies && (tightest == nullptr || limit.room() < tightest->room())) {
            tightest = &limit;
        }
    }
    return tightest;
}

// The controller refuses with EAGAIN. A failed call has given back what it got, so a limit may have room
// again.
Diagnosis explain_cgroup(const Failure& failure, const Machine& machine) {
    const kernel::CgroupLimit* limit = tightest_limit(failure, machine);
    if (limit != nullptr && is_exhausted(*limit)) {
        return cgroup_limit_words(*limit);
    }
    return {
        Cause::unknown, "a limit was reached: that of an rdma cgroup, the device's own, or that on threads",
        "compare rdma.max with rdma.current in this process's cgroup and those above it (for a container, on "
        "its host), and `rdma resource show` with `ibv_devinfo -v`, and see `ulimit -u`"};
}

}  // namespace

std::optional<Diagnosis> explain_by_limits(const Failure& failure, const Machine& machine) {
    if (errno_of(failure) == EAGAIN && failure.step != Step::transfer) {
        return explain_cgroup(failure, machine);
    }
    return makes_objects(failure.step) ? explain_memory(failure, machine.memory) : std::nullopt;
}

Diagnosis locked_memory_fault(const kernel::LockedMemory& memory, size_t wanted) {
    std::string what =
        base::format("the locked-memory limit of %s is too low", size_text(memory.limit.value_or(0)).c_str());
    if (wanted != 0) {
        what += base::format(" for %s more, with %s pinned", size_text(wanted).c_str(),
                             size_text(memory.pinned).c_str());
    }
    return {Cause::locked_memory, what,
            "`sudo prlimit --memlock=unlimited --pid $$` in this shell, `LimitMEMLOCK=infinity` in a systemd "
            "unit, or `--ulimit memlock=-1` for a container"};
}

Diagnosis cgroup_limit_words(const kernel::CgroupLimit& limit) {
    const auto& [device, resource, most] = limit.most;
    return {Cause::cgroup_limit,
            base::format("the rdma cgroup limits %s on %s to %u, with %u in use",
                         resource == "hca_handle" ? "open contexts" : "verbs objects",
                         shell_word(device).c_str(), most, limit.used),
            base::format("`echo %s %s=max | sudo tee %s`, or raise the limit in the container's settings",
                         shell_word(device).c_str(), resource.c_str(),
                         shell_word(limit.folder + "/rdma.max").c_str())};
}

bool is_exhausted(const kernel::CgroupLimit& limit) {
    return limit.room() < (limit.most.resource == "hca_handle" ? 1U : 4U);
}

}  // namespace hawser::diagnose
