// Checks the entries of a batch, and merges neighbours into runs. Does no I/O.
#pragma once

#include <vector>

#include <hawser/pages.hpp>

#include "libhawser/errors/errors.hpp"
#include "libhawser/link/transfers.hpp"

namespace hawser::detail {

struct RunTotals {
    size_t bytes = 0;
    size_t local_start = 0;  // the runs lie between these offsets
    size_t local_end = 0;
    size_t entries = 0;
};

// An error names the first bad entry. May throw bad_alloc.
Result<RunTotals> make_runs(const PageList& list, size_t local_size, uint64_t remote_size, const Site& site,
                            std::vector<Run>& runs);

// How many of the first entries are whole once that many bytes have moved; SIZE_MAX if all are.
size_t entries_within(std::span<const Run> runs, size_t bytes);

}  // namespace hawser::detail
