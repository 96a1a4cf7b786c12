#include "libhawser/session/rail_plan.hpp"

#include <algorithm>

#include "common/base/socket_address.hpp"

namespace hawser::detail {
namespace {

constexpr std::chrono::milliseconds first_pause{250};
constexpr size_t most_dials_and_rails = 16;

bool share_subnet(const PortAddress& one, const PortAddress& other) {
    const SocketAddress first{one.address.native()};
    const SocketAddress second{other.address.native()};
    const unsigned bits =
        std::min({one.prefix_length, other.prefix_length, first.family() == AF_INET ? 32U : 128U});
    for (unsigned bit = 0; bit < bits; ++bit) {
        const auto byte_of = [bit](const SocketAddress& address) {
            return static_cast<const uint8_t*>(address.host())[bit / 8];
        };
        if (((byte_of(first) ^ byte_of(second)) & 0x80 >> bit % 8) != 0) {
            return false;
        }
    }
    return true;
}

}  // namespace

std::vector<AddressPair> pair_addresses(const AddressPair& first, std::span<const PortAddress> own,
                                        std::span<const AddressPair> named, const RailOffer& offer) {
    const auto is_own = [&](const Address& address) {
        return SocketAddress{address.native()}.is_loopback() || address.is_wildcard() ||
               std::ranges::find(own, address, &PortAddress::address) != own.end();
    };
    std::vector<AddressPair> pairs{first};
    const auto add = [&](const AddressPair& pair) {
        if (pair.local.family() == pair.remote.family() && std::ranges::find(pairs, pair) == pairs.end()) {
            pairs.push_back(pair);
        }
    };
    // Two hosts can have the same private address, and a peer must not make us dial our own host.
    const auto may_dial = [&](const Address& remote) { return is_own(first.remote) || !is_own(remote); };
    if (!named.empty()) {
        std::ranges::for_each(named, add);
        return pairs;
    }
    for (const AddressPair& theirs : offer.named) {
        if (may_dial(theirs.local)) {
            add({theirs.remote, theirs.local});
        }
    }

    std::vector<PortAddress> remotes;
    std::ranges::copy_if(offer.addresses, std::back_inserter(remotes), [&](const PortAddress& remote) {
        return remote.address.family() == first.remote.family() && may_dial(remote.address);
    });
    const auto has_neighbour = [](const PortAddress& one, std::span<const PortAddress> others) {
        return std::ranges::any_of(others,
                                   [&](const PortAddress& other) { return share_subnet(one, other); });
    };
    // An address with no neighbour may be routed. Hosts of one kind list their ports in the same order.
    for (const bool neighbours : {true, false}) {
        for (size_t shift = 0; shift < remotes.size(); ++shift) {
            for (size_t index = 0; index < own.size(); ++index) {
                const PortAddress& local = own[index];
                const PortAddress& remote = remotes[(index + shift) % remotes.size()];
                if (local.address != remote.address &&
                    (neighbours ? share_subnet(local, remote)
                                : !has_neighbour(local, remotes) && !has_neighbour(remote, own))) {
                    add({local.address, remote.address});
                }
            }
        }
    }
    return pairs;
}

RailPlan::RailPlan(const Dial& first, bool tcp_is_last_resort, Clock::time_point now)
    : candidates_{{first}}, tcp_is_last_resort_(tcp_is_last_resort), last_rail_(first.rail) {
    on_up(first.rail, now);
}

// A pair that has worked is remembered, so that an address which comes and goes is held back too.
void RailPlan::set_pairs(std::span<const AddressPair> pairs, bool rdma, bool tcp) {
    std::vector<Candidate> next;
    std::vector<Candidate> old = candidates_;
    for (const Carrier carrier : {Carrier::rdma, Carrier::tcp}) {
        for (const AddressPair& pair : (carrier == Carrier::rdma ? rdma : tcp) ? pairs : pairs.first(0)) {
            const auto known = std::ranges::find_if(
                old, [&](const Candidate& one) { return one.pair == pair && one.carrier == carrier; });
            next.push_back(known != old.end() ? *known : Candidate{{pair, carrier}});
            next.back().wanted = true;
            if (known != old.end()) {
                old.erase(known);
            }
        }
    }
    size_t remembered = 0;
    for (Candidate& one : old) {
        one.wanted = false;
        if (one.rail != no_path || (one.has_worked && ++remembered <= most_dials_and_rails)) {
            next.push_back(one);
        }
    }
    candidates_ = std::move(next);
}

bool RailPlan::is_due(const Candidate& candidate, Clock::time_point now, bool urgent) {
    const unsigned most_doublings = (candidate.has_worked ? 3U : 8U) / (urgent ? 4U : 1U);
    const auto pause = candidate.failures == 0 ? Clock::duration{}
                                               : Clock::duration{first_pause} *
                                                     (1U << std::min(candidate.failures - 1, most_doublings));
    return candidate.wanted && candidate.rail == no_path && now >= candidate.changed + pause &&
           (urgent || now >= candidate.held_until);
}

// How many of its two addresses no rail has yet.
int RailPlan::new_addresses(const Candidate& candidate) const {
    bool local = true;
    bool remote = true;
    for (const Candidate& other : candidates_) {
        if (other.rail != no_path && other.carrier == candidate.carrier) {
            const bool enough = tcp_is_last_resort_ && other.carrier == Carrier::tcp;
            local &= !enough && other.pair.local != candidate.pair.local;
            remote &= !enough && other.pair.remote != candidate.pair.remote;
        }
    }
    return static_cast<int>(local) + static_cast<int>(remote);
}

std::optional<RailPlan::Dial> RailPlan::next_dial(Clock::time_point now, bool urgent) {
    Candidate* best = nullptr;
    int most = urgent ? -1 : 0;
    size_t busy = 0;
    for (Candidate& candidate : candidates_) {
        busy += candidate.rail != no_path ? 1 : 0;
        if (const int gain = is_due(candidate, now, urgent) ? new_addresses(candidate) : -1; gain > most) {
            best = &candidate;
            most = gain;
        }
    }
    if (best == nullptr || busy >= most_dials_and_rails) {
        return std::nullopt;
    }
    last_rail_ = std::max(last_rail_ + 1, PathId{2});
    best->rail = last_rail_;
    return *best;
}

void RailPlan::on_up(PathId rail, Clock::time_point now) {
    Candidate& candidate = *std::ranges::find(candidates_, rail, &Dial::rail);
    candidate.up = candidate.has_worked = true;
    candidate.failures = 0;
    candidate.changed = now;
}

// After its second flap in a row a pair waits for 1 s, and then twice as long each time, up to 32 s.
void RailPlan::on_ended(PathId rail, Clock::time_point now) {
    Candidate& candidate = *std::ranges::find(candidates_, rail, &Dial::rail);
    if (std::exchange(candidate.up, false)) {
        candidate.flaps = now - candidate.changed < steady_time ? std::min(candidate.flaps + 1, 7U) : 0;
        candidate.held_until = now + std::chrono::seconds{(1 << candidate.flaps) / 4};
    } else {
        ++candidate.failures;
    }
    candidate.rail = no_path;
    candidate.changed = now;
}

void RailPlan::on_abandoned(PathId rail) {
    std::ranges::find(candidates_, rail, &Dial::rail)->rail = no_path;
}

void RailPlan::forget_failures() {
    for (Candidate& candidate : candidates_) {
        candidate.failures = std::min(candidate.failures, 1U);
    }
}

}  // namespace hawser::detail
