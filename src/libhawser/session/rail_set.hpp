// The rails that a session has: which takes what, and which have fallen silent. Reads no clock.
#pragma once

#include "libhawser/session/rail.hpp"

namespace hawser::detail {

class RailSet {
public:
    static constexpr size_t most_rails = 16;

    [[nodiscard]] auto begin() { return rails_.begin(); }
    [[nodiscard]] auto end() { return rails_.end(); }
    [[nodiscard]] auto begin() const { return rails_.begin(); }
    [[nodiscard]] auto end() const { return rails_.end(); }
    [[nodiscard]] size_t size() const { return rails_.size(); }
    [[nodiscard]] Rail* find(RailId id);

    Rail& add(RailId id, std::unique_ptr<RailLink> link, const RailInfo& info);  // may throw bad_alloc
    void remove(RailId id);

    // The oldest that is not on standby, which takes every small chunk.
    [[nodiscard]] Rail* primary();

    // Of those that `fits` accepts, the one that would finish more work first.
    template <class Fits>
    [[nodiscard]] Rail* quickest(Clock::time_point now, Fits fits) {
        Rail* best = nullptr;
        const auto rank = [now](const Rail& rail) {
            return std::pair{rail.info.standby, rail.meter.finish_time(now)};
        };
        for (Rail& rail : rails_) {
            best = fits(rail) && (best == nullptr || rank(rail) < rank(*best)) ? &rail : best;
        }
        return best;
    }

    // Tells every rail's meter that this one has been given bulk data.
    void note_start(Rail& chosen, size_t bytes, Clock::time_point now);

    // Until it has shown its speed it gets no more, since it may be far slower than another.
    [[nodiscard]] bool is_on_trial(const Rail& rail, Clock::time_point now) const {
        return size() > 1 && rail.meter.finish_time(now) == RailMeter::unknown;
    }

    bool listen();  // whether any has been heard from since the last call
    void tick();    // probes the silent ones
    [[nodiscard]] bool has_responsive_rail(const Rail* other_than = nullptr) const;

private:
    void review_standby();

    std::list<Rail> rails_;
};

}  // namespace hawser::detail
