// Two nodes over wires that are slow, break and outlive their programs, in an order that a seed chooses.
#include <cstring>
#include <map>
#include <random>
#include <set>

#include "fake_wire.hpp"
#include "support/test.hpp"

using namespace hawser;
using namespace hawser::test;
using namespace std::chrono_literals;

namespace {

// What a test allows to go wrong, as chances in a thousand steps.
struct Weather {
    unsigned cuts = 0;
    unsigned restarts = 0;
    unsigned twins = 0;  // restarts that leave the old run alive for a while
};

struct Run {
    NodeId node = 0;
    detail::EventQueue events;
    std::optional<detail::MeshPeer> peer;
    Clock::time_point wake{};  // it advances only then, or when something has happened to it
    bool up = false;
    bool alive = true;
    std::vector<uint64_t> sent;
    std::set<uint64_t> handed_back;
};

struct Cable {
    std::array<std::shared_ptr<WireEnd>, 2> ends{std::make_shared<WireEnd>(), std::make_shared<WireEnd>()};
    std::array<Run*, 2> runs{};  // the first dialled
    bool cut = false;
};

class World {
public:
    World(unsigned seed, Weather weather) : random_(seed), weather_(weather) {
        start(0);
        start(1);
    }

    void storm(unsigned steps) {
        for (; steps > 0; --steps) {
            misbehave();
            if (Run& run = any_run(); pick(4) == 0 && run.peer->session().has_room()) {
                send(run);
            }
            step();
        }
    }

    // Once nothing goes wrong any more, all must settle on one link.
    void calm() {
        for (Run& run : runs_) {
            if (&run != current_[run.node]) {
                kill(run);
            }
        }
        for (unsigned steps = 0; !settled(); ++steps) {
            assert_true(steps < 100'000);
            step();
        }
        for (Run& run : runs_) {
            while (run.alive && !run.events.empty()) {
                take_event(run);
            }
            assert_true(run.up || !run.alive);
            for (const uint64_t number : run.sent) {
                assert_true(!run.alive || delivered_.contains(number) || run.handed_back.contains(number));
            }
        }
    }

    size_t delivered() const { return delivered_.size(); }
    unsigned downs = 0;
    unsigned restarts_seen = 0;
    unsigned handed_back = 0;
    unsigned dials = 0;

private:
    size_t pick(size_t count) { return random_() % count; }
    bool chance(unsigned in_a_thousand) { return pick(1000) < in_a_thousand; }

    Run& any_run(std::optional<NodeId> node = {}) {
        for (;;) {
            if (Run& run = runs_[pick(runs_.size())]; run.alive && run.node == node.value_or(run.node)) {
                return run;
            }
        }
    }

    void start(NodeId node) {
        Run& run = runs_.emplace_back();
        run.node = node;
        current_[node] = &run;
        const detail::PeerTerms terms{node, runs_.size(), {1 + pick(4000), 100}};
        run.peer.emplace(1 - node, terms, run.events,
                         [this, &run](Clock::time_point) -> Result<std::unique_ptr<detail::Wire>> {
                             ++dials;
                             cables_.emplace_back().runs[0] = &run;
                             return std::make_unique<FakeWire>(cables_.back().ends[0]);
                         });
    }

    // What it counted as confirmed must have reached a program.
    void kill(Run& run) {
        if (!std::exchange(run.alive, false)) {
            return;
        }
        while (!run.events.empty()) {
            if (run.events.front().event.kind == MeshEvent::Kind::unconfirmed) {
                take_event(run);
            } else {
                run.events.pop_front();
            }
        }
        for (size_t index = 0; index < run.peer->session().settled(); ++index) {
            assert_true(delivered_.contains(run.sent[index]) || run.handed_back.contains(run.sent[index]));
        }
        run.peer.reset();
    }

    void misbehave() {
        if (chance(weather_.cuts) && !cables_.empty()) {
            cables_[pick(cables_.size())].cut = true;
        }
        const auto node = static_cast<NodeId>(pick(2));
        if (chance(weather_.restarts)) {
            kill(*current_[node]);
            start(node);
        } else if (chance(weather_.twins)) {
            start(node);
        }
    }

    void send(Run& run) {
        const uint64_t number = senders_.size();
        std::string text(sizeof number + static_cast<size_t>(number % 93), static_cast<char>(number));
        std::memcpy(text.data(), &number, sizeof number);
        run.peer->session().accept(text);
        run.peer->transmit();
        run.sent.push_back(number);
        senders_.push_back(&run);
    }

    static uint64_t number_in(const Message& message) {
        uint64_t number = 0;
        std::memcpy(&number, message.data(), sizeof number);
        assert_true(message.chars().substr(sizeof number) ==
                    std::string(static_cast<size_t>(number % 93), static_cast<char>(number)));
        return number;
    }

    void take_event(Run& run) {
        run.peer->on_given(run.events.front());
        const MeshEvent event = std::move(run.events.front().event);
        run.events.pop_front();
        run.peer->session().confirm();
        run.wake = now_;
        if (event.kind == MeshEvent::Kind::message) {
            const uint64_t number = number_in(event.message);
            assert_true(delivered_.insert(number).second);
            uint64_t& next = next_from_[{senders_[static_cast<size_t>(number)], &run}];
            assert_true(number >= next);
            next = number + 1;
        } else if (event.kind == MeshEvent::Kind::unconfirmed) {
            assert_true(run.handed_back.insert(number_in(event.message)).second);
            ++handed_back;
        } else {
            assert_int_equal(run.up, event.kind == MeshEvent::Kind::down);
            assert_int_equal(run.up, event.error.has_value());
            run.up = !run.up;
            downs += run.up ? 0 : 1;
            restarts_seen += event.restarted ? 1 : 0;
        }
    }

    void move(Cable& cable, size_t from) {
        WireEnd& near = *cable.ends[from];
        WireEnd& far = *cable.ends[1 - from];
        if (cable.cut || (near.dropped && (near.written.empty() || pick(2) == 0))) {
            cable.cut = true;
            far.failed |= pick(8) == 0;  // each end finds out in its own time
        } else if (!far.came_up && from == 1) {
            far.came_up = true;
        } else if (!far.came_up && near.came_up) {
            far.came_up = true;
            cable.runs[1] = &any_run(1 - cable.runs[0]->node);
            cable.runs[1]->peer->on_accepted(std::make_unique<FakeWire>(cable.ends[1]), now_);
        } else if (!near.written.empty() && !far.failed) {
            far.arrived.push_back(std::move(near.written.front()));
            near.written.pop_front();
        } else {
            return;
        }
        for (Run* run : cable.runs) {
            if (run != nullptr) {
                run->wake = now_;
            }
        }
    }

    void step() {
        now_ += std::chrono::microseconds{pick(4000)};
        std::erase_if(cables_, [](const Cable& cable) {
            return cable.ends[0]->dropped && (cable.ends[1]->dropped || !cable.ends[1]->came_up);
        });
        if (!cables_.empty()) {
            Cable& cable = cables_[pick(cables_.size())];
            move(cable, pick(2));
        }
        if (Run& run = any_run(); pick(2) == 0 && !run.events.empty()) {
            take_event(run);
        } else if (run.wake <= now_) {
            run.wake = run.peer->advance(now_);
        }
    }

    bool settled() {
        const auto is_done = [](Run* run) {
            return run->peer->up() && run->peer->session().settled() == run->sent.size();
        };
        return cables_.size() == 1 && !cables_[0].cut && !cables_[0].ends[0]->dropped &&
               !cables_[0].ends[1]->dropped && is_done(current_[0]) && is_done(current_[1]) &&
               current_[0]->wake > now_ && current_[1]->wake > now_;
    }

    std::mt19937 random_;
    Weather weather_;
    Clock::time_point now_ = Clock::time_point{} + 1h;
    std::deque<Run> runs_;
    std::array<Run*, 2> current_{};
    std::vector<Cable> cables_;
    std::vector<Run*> senders_;
    std::set<uint64_t> delivered_;
    std::map<std::pair<Run*, Run*>, uint64_t> next_from_;
};

struct Totals {
    size_t delivered = 0;
    unsigned downs = 0, restarts_seen = 0, handed_back = 0, dials = 0;
};

Totals simulate(unsigned seeds, unsigned steps, Weather weather) {
    Totals totals;
    for (unsigned seed = 1; seed <= seeds; ++seed) {
        printf("seed %u\n", seed);
        World world{seed, weather};
        world.storm(steps);
        world.calm();
        totals.delivered += world.delivered();
        totals.downs += world.downs;
        totals.restarts_seen += world.restarts_seen;
        totals.handed_back += world.handed_back;
        totals.dials += world.dials;
    }
    printf("%zu delivered, %u downs, %u restarts, %u handed back, %u dials\n", totals.delivered, totals.downs,
           totals.restarts_seen, totals.handed_back, totals.dials);
    return totals;
}

}  // namespace

TEST(both_dialling_at_once_yields_one_link_that_stays) {
    const Totals totals = simulate(500, 100, {});
    assert_in_range(totals.dials, 850, 1000);  // a node that has been dialled already does not dial
    assert_int_equal(totals.downs, 0);
}

TEST(across_cuts_each_message_arrives_once_and_in_order) {
    const Totals totals = simulate(40, 4000, {.cuts = 6});
    assert_true(totals.delivered > 4000 && totals.downs > 200);
    assert_int_equal(totals.handed_back + totals.restarts_seen, 0);
}

TEST(across_restarts_each_message_arrives_or_comes_back) {
    const Totals totals = simulate(40, 4000, {.cuts = 3, .restarts = 4});
    assert_true(totals.delivered > 4000 && totals.restarts_seen > 100 && totals.handed_back > 100);
}

TEST(two_runs_of_one_node_at_once_lose_and_repeat_nothing) {
    const Totals totals = simulate(40, 6000, {.cuts = 3, .twins = 1});
    assert_true(totals.delivered > 1000 && totals.restarts_seen > 100);
}
