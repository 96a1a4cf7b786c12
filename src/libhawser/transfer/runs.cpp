#include "libhawser/transfer/runs.hpp"

namespace hawser::detail {
namespace {

[[gnu::noinline]] Error bad_entry_error(size_t index, const char* fault, const Site& site) {
    return with_bad_entry(
        format_error(std::errc::result_out_of_range, site, {}, "entry %zu of the batch %s", index, fault),
        index);
}

// A run is at most one work request, unless it is a single entry, so that the count of entries done stays
// exact.
template <class EntryAt>
Result<RunTotals> merge_entries(size_t count, EntryAt entry_at, size_t local_size, uint64_t remote_size,
                                const Site& site, std::vector<Run>& runs) {
    runs.resize(count);
    Run* next = runs.data();
    RunTotals totals{.local_start = local_size, .entries = count};
    uint64_t local_end = UINT64_MAX;
    uint64_t remote_end = 0;
    for (size_t index = 0; index < count; ++index) {
        const PageRange entry = entry_at(index);
        if (entry.length > local_size || entry.local > local_size - entry.length) [[unlikely]] {
            return bad_entry_error(index, "lies outside the local memory", site);
        }
        if (entry.length > remote_size || entry.remote > remote_size - entry.length) [[unlikely]] {
            return bad_entry_error(index, "lies outside what the peer has offered", site);
        }
        const auto length = static_cast<size_t>(entry.length);
        if (__builtin_add_overflow(totals.bytes, length, &totals.bytes)) [[unlikely]] {
            return bad_entry_error(index, "makes it longer than can be counted", site);
        }
        if (length == 0) [[unlikely]] {
            continue;
        }
        if (entry.local == local_end && entry.remote == remote_end &&
            next[-1].size + length <= Transfers::largest_piece) {
            next[-1].size += length;
        } else {
            *next++ = {static_cast<size_t>(entry.local), entry.remote, length, index};
            totals.local_start = std::min(totals.local_start, static_cast<size_t>(entry.local));
        }
        local_end = entry.local + length;
        remote_end = entry.remote + length;
        totals.local_end = std::max(totals.local_end, static_cast<size_t>(local_end));
    }
    runs.resize(static_cast<size_t>(next - runs.data()));
    totals.local_start = std::min(totals.local_start, totals.local_end);
    return totals;
}

}  // namespace

Result<RunTotals> make_runs(const PageList& list, size_t local_size, uint64_t remote_size, const Site& site,
                            std::vector<Run>& runs) {
    const std::span<const uint64_t> local = list.local_pages();
    const std::span<const uint64_t> remote = list.remote_pages();
    const uint64_t page = list.page_size();
    const size_t count = std::max(list.ranges().size(), local.size());
    if (count > PageList::most_entries) {
        return format_error(std::errc::argument_list_too_long, site, "split it",
                            "a batch has at most %zu entries, and this one has %zu", PageList::most_entries,
                            count);
    }
    if (local.size() != remote.size()) {
        return format_error(std::errc::invalid_argument, site, {},
                            "the batch has %zu local pages and %zu remote ones", local.size(), remote.size());
    }
    if (local.empty()) {
        return merge_entries(
            count, [ranges = list.ranges().data()](size_t index) { return ranges[index]; }, local_size,
            remote_size, site, runs);
    }
    if (page == 0) {
        return make_error(std::errc::invalid_argument, site, "the batch's page size is 0");
    }
    const auto offset_of = [page](uint64_t number) {
        uint64_t offset = 0;
        return __builtin_mul_overflow(number, page, &offset) ? UINT64_MAX : offset;
    };
    return merge_entries(
        count,
        [&](size_t index) { return PageRange{offset_of(local[index]), offset_of(remote[index]), page}; },
        local_size, remote_size, site, runs);
}

size_t entries_within(std::span<const Run> runs, size_t bytes) {
    for (const Run& run : runs) {
        if (run.size > bytes) {
            return run.first_entry;
        }
        bytes -= run.size;
    }
    return SIZE_MAX;
}

}  // namespace hawser::detail
