#include "libhawser/session/rail_set.hpp"

namespace hawser::detail {

Rail* RailSet::find(RailId id) {
    const auto found = std::ranges::find(rails_, id, &Rail::id);
    return found != rails_.end() ? &*found : nullptr;
}

Rail& RailSet::add(RailId id, std::unique_ptr<RailLink> link, const RailInfo& info) {
    Rail& rail = rails_.emplace_back();
    rail.id = id;
    rail.link = std::move(link);
    rail.info = info;
    review_standby();
    return rail;
}

void RailSet::remove(RailId id) {
    rails_.remove_if([id](const Rail& rail) { return rail.id == id; });
    review_standby();
}

void RailSet::review_standby() {
    const auto is_rdma = [](const Rail& rail) { return rail.info.carrier == Carrier::rdma; };
    const bool has_rdma = std::ranges::any_of(rails_, is_rdma);
    for (Rail& rail : rails_) {
        rail.info.standby = has_rdma && !is_rdma(rail);
    }
}

Rail* RailSet::primary() {
    const auto found = std::ranges::find_if(rails_, [](const Rail& rail) { return !rail.info.standby; });
    return found != rails_.end() ? &*found : nullptr;
}

void RailSet::note_start(Rail& chosen, size_t bytes, Clock::time_point now) {
    chosen.meter.start(bytes, now);
    for (Rail& rail : rails_) {
        rail.meter.pass_over(bytes);
    }
}

bool RailSet::listen() {
    bool any = false;
    for (Rail& rail : rails_) {
        if (rail.link->take_heard()) {
            any = rail.heard = true;
            rail.silent_ticks = 0;
        }
    }
    return any;
}

// A later probe shows the peer's device that an earlier packet was lost, so that it is repeated at once.
void RailSet::tick() {
    for (Rail& rail : rails_) {
        rail.silent_ticks = std::exchange(rail.heard, false) ? 0 : rail.silent_ticks + 1;
        if (rail.silent_ticks != 0 && !rail.has_fallen_silent()) {
            rail.link->probe(true);
        }
    }
}

// An idle rail is silent for every other tick.
bool RailSet::has_responsive_rail(const Rail* other_than) const {
    return std::ranges::any_of(rails_, [&](const Rail& rail) {
        return &rail != other_than && rail.silent_ticks <= 1 && rail.link->state() == RailLink::State::open;
    });
}

}  // namespace hawser::detail
