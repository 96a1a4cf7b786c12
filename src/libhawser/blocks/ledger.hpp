// The receiver's account of a ring: who has filled what, and which blocks are complete. Does no I/O.
#pragma once

#include <optional>
#include <vector>

#include "libhawser/link/frame.hpp"
#include "libhawser/link/stripes.hpp"

namespace hawser::detail {

class Ledger {
public:
    struct Completed {
        uint64_t sequence;
        uint64_t size;    // up to the first byte that a sender left unwritten
        uint64_t extent;  // up to the last that was written
        bool whole;
        bool damaged;
    };

    Ledger(uint64_t block_size, size_t block_count, unsigned senders);

    // Why there is no seat for such a sender, or null.
    [[nodiscard]] const char* refusal_of(const Stripes& stripes) const;
    // Gives one that isn't refused a seat, perhaps a lost one's.
    unsigned join(const Stripes& stripes);
    [[nodiscard]] uint64_t next_sequence(unsigned seat) const { return seats_[seat].next; }

    Violation filled(unsigned seat, uint64_t sequence, uint64_t bytes);
    void finish(unsigned seat) { seats_[seat].state = State::finished; }
    void lose(unsigned seat) { seats_[seat].state = State::lost; }

    std::optional<Completed> take_completed();
    void give_back(uint64_t sequence);

    [[nodiscard]] uint64_t limit() const { return freed_ + slots_.size(); }

    // No sender is left or awaited. If all were lost, the ring waits for new ones instead.
    [[nodiscard]] bool over() const;

private:
    enum class State { vacant, active, finished, lost };

    struct Seat {
        State state = State::vacant;
        Stripes stripes;
        uint64_t next = 0;
        bool stopped_short = false;
    };

    struct Slot {
        uint64_t first_hole = UINT64_MAX;
        uint64_t extent = 0;
        bool given_back = false;
    };

    [[nodiscard]] bool overlap(const Stripes& one, const Stripes& other) const;
    [[nodiscard]] const Seat* find_seat(const Stripes& stripes) const;
    [[nodiscard]] bool any_seat(State state) const;
    Slot& slot_of(uint64_t sequence) { return slots_[static_cast<size_t>(sequence % slots_.size())]; }

    uint64_t block_size_;
    std::vector<Seat> seats_;
    std::vector<Slot> slots_;
    uint64_t completed_ = 0;
    uint64_t freed_ = 0;
};

}  // namespace hawser::detail
