// Closing and duplicating.
#include "preload/rsockets/calls.hpp"
#include "preload/rsockets/edge.hpp"
#include "preload/rsockets/process_changes.hpp"

namespace hawser::preload::rsockets {
namespace {

bool is_ours(int fd) {
    return !route_of(fd).is_ordinary() && owns_records();
}

}  // namespace

void release_descriptor(int fd) {
    if (is_ours(fd)) {
        const Lock lock;
        forget_descriptor(fd);
    }
}

int close_descriptors(unsigned first, unsigned last, Plain plain) {
    if (first > last || !has_started() || !owns_records()) {
        return plain();
    }
    {
        const Lock lock;
        forget_descriptors(first, last);
    }
    const RdmaSuspended suspended{"close_range"};
    return plain();
}

int duplicate_descriptor(int original, int target, Plain plain) {
    if (original == target || (!is_ours(original) && !is_ours(target))) {
        if (original != target) {
            note_given_away(original, "an exec");  // if we have a record of it, this is the child of vfork
        }
        return plain();
    }
    const int copy = answer([&]() -> base::Result<int> {
        const Lock lock;
        base::Fd made = HAWSER_TRY(base::Fd::adopt(plain()));
        record_duplicate(original, made.get());
        return made.release();
    });
    follow_standard_stream(copy);
    return copy;
}

}  // namespace hawser::preload::rsockets
