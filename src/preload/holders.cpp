#include "preload/holders.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>

namespace hawser::preload {
namespace {

constexpr uint64_t cell_count = 1 << 16;
constexpr unsigned count_bits = 20;
constexpr uint64_t count_mask = (1 << count_bits) - 1;
constexpr int most_probes = 64;

// A cell holds a ticket above a count. A holder that finds another ticket in its cell has lost track.
struct HolderCounts {
    std::atomic<uint64_t> last_ticket;
    std::atomic<uint64_t> cells[cell_count];
};

HolderCounts* ledger = nullptr;

std::atomic<uint64_t>& cell_of(uint64_t ticket) {
    return ledger->cells[ticket % cell_count];
}

// 0 if there is no shared memory. Counts that killed processes left behind are taken over in the end.
uint64_t issue_ticket() {
    if (ledger == nullptr) {
        const int saved = errno;
        void* mapped =
            ::mmap(nullptr, sizeof(HolderCounts), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        errno = saved;
        if (mapped == MAP_FAILED) {
            return 0;
        }
        ledger = static_cast<HolderCounts*>(mapped);
    }
    for (int probes = 1;; ++probes) {
        const uint64_t ticket = ++ledger->last_ticket;
        if ((cell_of(ticket) & count_mask) == 0 || probes == most_probes) {
            cell_of(ticket) = (ticket << count_bits) + 1;
            return ticket;
        }
    }
}

template <class Change>
void update(uint64_t ticket, Change change) {
    if (ticket != 0) {
        uint64_t seen = cell_of(ticket);
        while (seen >> count_bits == ticket && !cell_of(ticket).compare_exchange_weak(seen, change(seen))) {
        }
    }
}

}  // namespace

void Holders::add_child() {
    if (ticket_ == 0 && !lost_) {
        ticket_ = issue_ticket();
        lost_ = ticket_ == 0;
    }
    come_back();
}

void Holders::leave() {
    update(ticket_, [](uint64_t cell) { return cell - 1; });
}

void Holders::come_back() {
    update(ticket_, [](uint64_t cell) { return cell + 1; });
}

void Holders::lose_track() {
    update(ticket_, [](uint64_t) { return uint64_t{0}; });
    lost_ = true;
}

bool Holders::is_only_this_process() const {
    return !lost_ && (ticket_ == 0 || cell_of(ticket_) == (ticket_ << count_bits) + 1);
}

}  // namespace hawser::preload
