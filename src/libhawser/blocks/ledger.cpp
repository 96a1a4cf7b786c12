#include "libhawser/blocks/ledger.hpp"

namespace hawser::detail {

Ledger::Ledger(uint64_t block_size, size_t block_count, unsigned senders)
    : block_size_(block_size), seats_(senders), slots_(block_count) {}

// Looks at the first few thousand chunks only: it is there to catch mistakes.
bool Ledger::overlap(const Stripes& one, const Stripes& other) const {
    const uint64_t share = one.share_of(block_size_);
    uint64_t nth = 0;
    for (int chunks = 0; chunks < 4096 && nth < share; ++chunks) {
        const uint64_t run = std::min(one.run_from(nth), share - nth);
        if (other.share_of(one.place_of(nth) + run) != other.share_of(one.place_of(nth))) {
            return true;
        }
        nth += run;
    }
    return false;
}

const Ledger::Seat* Ledger::find_seat(const Stripes& stripes) const {
    const Seat* found = nullptr;
    for (const Seat& seat : seats_) {
        if (seat.state == State::lost && seat.stripes.offset == stripes.offset) {
            return &seat;
        }
        const bool better = found == nullptr ? seat.state == State::vacant || seat.state == State::lost
                                             : seat.state == State::vacant && found->state == State::lost;
        found = better ? &seat : found;
    }
    return found;
}

const char* Ledger::refusal_of(const Stripes& stripes) const {
    if (over()) {
        return "the transfer is over";
    }
    if (find_seat(stripes) == nullptr) {
        return "the ring has all its senders";
    }
    if (stripes.share_of(block_size_) == 0) {
        return "the stride's offset lies beyond the block";
    }
    for (const Seat& other : seats_) {
        const bool writes = other.state == State::active || other.state == State::finished;
        if (writes && (overlap(stripes, other.stripes) || overlap(other.stripes, stripes))) {
            return "the stride overlaps another sender's";
        }
    }
    return nullptr;
}

unsigned Ledger::join(const Stripes& stripes) {
    const auto seat = static_cast<unsigned>(find_seat(stripes) - seats_.data());
    seats_[seat] = {State::active, stripes, std::max(seats_[seat].next, completed_)};
    return seat;
}

Violation Ledger::filled(unsigned seat, uint64_t sequence, uint64_t bytes) {
    Seat& sender = seats_[seat];
    const uint64_t share = sender.stripes.share_of(block_size_);
    if (sender.state != State::active || sender.stopped_short || sequence != sender.next ||
        sequence >= limit()) {
        return "a block out of turn";
    }
    if (bytes == 0 || bytes > share) {
        return "a block of an impossible length";
    }
    Slot& slot = slot_of(sequence);
    slot.extent = std::max(slot.extent, sender.stripes.place_of(bytes - 1) + 1);
    if (bytes < share) {
        slot.first_hole = std::min(slot.first_hole, sender.stripes.place_of(bytes));
        sender.stopped_short = true;
    }
    ++sender.next;
    return nullptr;
}

std::optional<Ledger::Completed> Ledger::take_completed() {
    const Slot& slot = slot_of(completed_);
    if (completed_ == limit() || slot.extent == 0) {
        return std::nullopt;
    }
    uint64_t first_hole = slot.first_hole;
    bool damaged = false;
    for (const Seat& seat : seats_) {
        if (seat.next > completed_) {
            continue;
        }
        if (seat.state == State::vacant || seat.state == State::active) {
            return std::nullopt;
        }
        first_hole = std::min(first_hole, seat.stripes.offset);
        damaged |= seat.state == State::lost;
    }
    const bool whole = first_hole == UINT64_MAX;
    const uint64_t extent = whole ? block_size_ : slot.extent;
    return Completed{completed_++, std::min(first_hole, extent), extent, whole, damaged};
}

void Ledger::give_back(uint64_t sequence) {
    slot_of(sequence).given_back = true;
    while (freed_ < completed_ && slot_of(freed_).given_back) {
        slot_of(freed_++) = {};
    }
}

bool Ledger::any_seat(State state) const {
    return std::any_of(seats_.begin(), seats_.end(), [&](const Seat& seat) { return seat.state == state; });
}

bool Ledger::over() const {
    return any_seat(State::finished) && !any_seat(State::active) && !any_seat(State::vacant);
}

}  // namespace hawser::detail
