// Which pairs of addresses the connecting end dials for rails, and when. Does no I/O, and reads no clock.
#pragma once

#include "libhawser/session/rail_offer.hpp"
#include "libhawser/session/replay_log.hpp"

namespace hawser::detail {

// The pairs that are worth a try, best first, beginning with the one that the program connected by.
// May throw bad_alloc.
std::vector<AddressPair> pair_addresses(const AddressPair& first, std::span<const PortAddress> own,
                                        std::span<const AddressPair> named, const RailOffer& offer);

class RailPlan {
public:
    // A rail that ends sooner than this has flapped.
    static constexpr std::chrono::seconds steady_time{10};

    struct Dial {
        AddressPair pair;
        Carrier carrier = Carrier::rdma;
        PathId rail = no_path;  // while it is being dialled, or is up
    };

    // The first rail is up. With `tcp_is_last_resort`, one TCP rail is enough. Both may throw bad_alloc.
    RailPlan(const Dial& first, bool tcp_is_last_resort, Clock::time_point now);
    void set_pairs(std::span<const AddressPair> pairs, bool rdma, bool tcp);

    // The next to dial, if one is due. It is `urgent` when no rail answers; then nothing is held back.
    std::optional<Dial> next_dial(Clock::time_point now, bool urgent);

    void on_up(PathId rail, Clock::time_point now);
    void on_ended(PathId rail, Clock::time_point now);  // whether or not it came up
    void on_abandoned(PathId rail);                     // a dial, which is then due again at once
    void forget_failures();                             // when an interface has changed

private:
    struct Candidate : Dial {
        bool wanted = true;
        bool has_worked = false;
        bool up = false;
        unsigned failures = 0;  // of dials, since it was last up
        unsigned flaps = 0;
        Clock::time_point changed;  // when it last came up or ended
        Clock::time_point held_until;
    };

    [[nodiscard]] static bool is_due(const Candidate& candidate, Clock::time_point now, bool urgent);
    [[nodiscard]] int new_addresses(const Candidate& candidate) const;

    std::vector<Candidate> candidates_;
    bool tcp_is_last_resort_;
    PathId last_rail_;
};

}  // namespace hawser::detail
