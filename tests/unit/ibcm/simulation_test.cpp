// Two hosts whose programs act at random, on a network that drops, duplicates and reorders.
// TEST_SEEDS sets how many runs there are.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>

#include "support/test.hpp"
#include "unit/ibcm/hosts.hpp"

using namespace hawser;
using namespace hawser::ibcmd;
using namespace hawser::ibcmd::test;

namespace {

class Simulation {
public:
    explicit Simulation(uint64_t seed) : random_(seed), hosts_{Host{1, {}, seed}, Host{2, {}, seed}} {}

    void run() {
        for (int side = 0; side < 2; ++side) {
            listeners_[side] = hosts_[side].listen();
        }
        for (int request = 0; request < 12; ++request) {
            later({Step::call, chance(50) ? 0 : 1});
        }
        settle();
        check_agreement();
        for (int side = 0; side < 2; ++side) {
            for (const Handle id : ids_[side]) {
                later({Step::hang_up, side, id});
            }
        }
        settle();
        for (int side = 0; side < 2; ++side) {
            assert_true(ids_[side].empty());
            hosts_[side].destroy(listeners_[side]);
            assert_true(hosts_[side].broker.machine().holds_nothing());
        }
    }

    static inline std::set<uint32_t> events_seen;
    static inline int agreed_connections = 0;

private:
    struct Step {
        enum Kind { arrive, call, respond, abandon, hang_up, propose_path } kind;
        int side;
        Handle id = 0;
        CmMessage message{};
    };

    unsigned below(unsigned limit) {
        random_ = (random_ * 6364136223846793005) + 1442695040888963407;
        return static_cast<unsigned>(random_ >> 33) % limit;
    }
    bool chance(unsigned percent) { return below(100) < percent; }
    void later(const Step& step) { steps_.emplace(now_ + Duration{below(chance(10) ? 400 : 40)}, step); }

    // Until nothing is in flight and no timer runs.
    void settle() {
        for (int steps = 0;; ++steps) {
            assert_in_range(steps, 0, 100000);
            now_ = steps_.empty() ? Time::max() : steps_.begin()->first;
            for (Host& host : hosts_) {
                now_ = std::min(now_, host.broker.machine().next_timer().value_or(Time::max()));
            }
            if (now_ == Time::max()) {
                now_ = last_;
                return;
            }
            last_ = now_;
            hosts_[0].broker.advance(now_);
            hosts_[1].broker.advance(now_);
            if (!steps_.empty() && steps_.begin()->first == now_) {
                take(steps_.extract(steps_.begin()).mapped());
            }
            collect(0);
            collect(1);
        }
    }

    void collect(int side) {
        Host& host = hosts_[side];
        while (host.broker.unread_events() > 0) {
            react(side, host.event());
        }
        for (const AddressedMessage& datagram : host.sent()) {
            for (int copies = chance(20) ? 0 : (chance(20) ? 2 : 1); copies > 0; --copies) {
                later({Step::arrive, 1 - side, 0, datagram.message});
            }
        }
    }

    void react(int side, const ib_ucm_event_resp& event) {
        events_seen.insert(event.event);
        ids_[side].insert(event.id);
        if (hosts_[side].state(event.id) == IB_CM_IDLE) {
            destroy(side, event.id);
        } else {
            later({Step::respond, side, event.id});
        }
    }

    void take(const Step& step) {
        Host& host = hosts_[step.side];
        if (step.kind == Step::arrive) {
            host.receive(step.message);
        } else if (step.kind == Step::call) {
            call(step.side);
        } else if (!ids_[step.side].contains(step.id)) {
            return;
        } else if (step.kind == Step::respond) {
            respond(step.side, step.id);
        } else if (step.kind == Step::abandon) {
            destroy(step.side, step.id);
        } else if (step.kind == Step::hang_up) {
            host.error_of(ucm::SendDreq{{.id = step.id}});  // it may be too early or too late
        } else {
            host.error_of(ucm::SendLap{{.path = ucm::address_of(&host.path), .id = step.id}});
        }
    }

    void call(int side) {
        const auto send = [&](const auto& command) {
            hosts_[side].run(command);
            ids_[side].insert(command.id);
            if (chance(10)) {
                later({Step::abandon, side, command.id});
            }
        };
        if (chance(20)) {
            send(hosts_[side].lookup());
        } else {
            ucm::SendReq req = hosts_[side].request();
            req.psn = below(1 << 24);
            send(req);
        }
    }

    void respond(int side, Handle id) {
        Host& host = hosts_[side];
        const IdState& now = host.broker.machine().at(id);
        const auto timeout = static_cast<uint8_t>(chance(50) ? 15 : 0x80 | 15);
        if (chance(25) && host.error_of(ucm::SendMra{{.id = id, .timeout = timeout}}) == 0) {
            later({Step::respond, side, id});
        } else if ((now.owes_rep() || now.owes_rtu()) && chance(10)) {
            host.run(ucm::SendRej{{id, IB_CM_REJ_CONSUMER_DEFINED}});
            destroy(side, id);
        } else if (now.owes_rep()) {
            host.run(ucm::SendRep{{.id = id, .qpn = ++host.last_qpn, .psn = below(1 << 24)}});
        } else if (now.owes_rtu()) {
            host.run(ucm::SendRtu{{.id = id}});
            later({Step::respond, side, id});
        } else if (now.owes_apr()) {
            host.run(ucm::SendApr{{.id = id}});
        } else if (now.in(IB_CM_DREQ_RCVD)) {
            host.run(ucm::SendDrep{{.id = id}});
        } else if (now.in(IB_CM_SIDR_REQ_RCVD)) {
            host.run(ucm::SendSidrRep{{.id = id}});
            destroy(side, id);
        } else if (now.in(IB_CM_ESTABLISHED) && chance(30)) {
            const Step::Kind choices[] = {Step::abandon, Step::hang_up, Step::propose_path};
            later({choices[below(3)], side, id});
        }
    }

    void destroy(int side, Handle id) {
        hosts_[side].destroy(id);
        ids_[side].erase(id);
    }

    // Every id that is left is established, and so is the one it names, on the same terms.
    void check_agreement() {
        std::map<uint32_t, const IdState*> others;
        for (const Handle id : ids_[1]) {
            const IdState& other = hosts_[1].broker.machine().at(id);
            others[other.local_id] = &other;
        }
        assert_int_equal(ids_[0].size(), ids_[1].size());
        for (const Handle id : ids_[0]) {
            const IdState& ours = hosts_[0].broker.machine().at(id);
            assert_true(others.contains(ours.terms.remote_id));
            const IdState& theirs = *others[ours.terms.remote_id];
            assert_true(ours.in(IB_CM_ESTABLISHED) && theirs.in(IB_CM_ESTABLISHED));
            assert_true(ours.lap_state == IB_CM_LAP_IDLE && theirs.lap_state == IB_CM_LAP_IDLE);
            assert_int_equal(theirs.terms.remote_id, ours.local_id);
            assert_true(ours.terms.remote_qpn == theirs.terms.local_qpn &&
                        ours.terms.local_qpn == theirs.terms.remote_qpn);
            assert_true(ours.terms.sq_psn == theirs.terms.rq_psn && ours.terms.rq_psn == theirs.terms.sq_psn);
            ++agreed_connections;
        }
    }

    uint64_t random_;
    Host hosts_[2];
    Handle listeners_[2]{};
    std::set<Handle> ids_[2];
    std::multimap<Time, Step> steps_;
    Time now_{};
    Time last_{};
};

}  // namespace

TEST_WITHIN(both_sides_end_in_agreement_and_leak_nothing, 600) {
    const char* setting = getenv("TEST_SEEDS");
    const int seeds = setting != nullptr ? atoi(setting) : 500;
    for (int seed = 1; seed <= seeds; ++seed) {
        fprintf(stderr, "seed %d\n", seed);
        Simulation{static_cast<uint64_t>(seed)}.run();
    }
    assert_true(Simulation::agreed_connections > seeds);
    assert_true(Simulation::events_seen.size() >= 12);
}
