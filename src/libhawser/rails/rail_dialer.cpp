#include "libhawser/rails/rail_keeper.hpp"
#include "libhawser/session/rail_plan.hpp"

namespace hawser::detail {
namespace {

// The kernel repeats a lost request only after several seconds, so a new dial finds a mended cable sooner.
constexpr std::chrono::seconds time_to_dial{2};

class RailDialer final : public RailKeeper {
public:
    explicit RailDialer(const Context& context)
        : RailKeeper(context),
          first_{context.first.local.with_port(0), context.first.peer.with_port(0)},
          plan_({first_, context.first.carrier, first_rail}, allows(Carrier::rdma), Clock::now()) {}

    void advance(Clock::time_point now) override {
        if (stale_) {
            const std::vector<AddressPair> pairs = pair_addresses(
                first_, context_.ports.addresses(first_.local), context_.link.rail_choice().named, offer_);
            plan_.set_pairs(pairs, allows(Carrier::rdma) && offer_.rdma_port != 0,
                            allows(Carrier::tcp) && offer_.tcp_port != 0);
            plan_.forget_failures();
            stale_ = false;
        }
        if (const Reach before = std::exchange(reach_, reach()); reach_ < before) {
            start_dials_again();
        }
        const bool urgent = !context_.session.rails().has_responsive_rail();
        while (const std::optional<RailPlan::Dial> next = plan_.next_dial(now, urgent)) {
            if (context_.ports.reports_down(next->pair.local) ||
                !or_out_of_memory(Step::connect, [&] { return dial(*next, now + time_to_dial); })) {
                plan_.on_ended(next->rail, now);
            }
        }
    }

    void on_ports_changed() override { stale_ = true; }

    Violation on_addresses(ByteView body) override {
        stale_ = true;
        return decode_rail_offer(body, offer_);
    }

    void on_rail_ended(RailId id, Clock::time_point now) override { plan_.on_ended(id, now); }

private:
    enum class Reach { no_rail, silent_rails, live_rail };

    void on_rail_up(RailId id, Clock::time_point now) override { plan_.on_up(id, now); }

    [[nodiscard]] Reach reach() const {
        Reach best = Reach::no_rail;
        for (const Rail& rail : context_.session.rails()) {
            best = std::max(best, rail.has_fallen_silent() ? Reach::silent_rails : Reach::live_rail);
        }
        return best;
    }

    // A dial that was lost on a path since mended would hold its pair until the connection had ended.
    void start_dials_again() {
        for (; !attempts_.empty(); attempts_.pop_front()) {
            plan_.on_abandoned(attempts_.front().rail->id());
        }
    }

    Result<> dial(const RailPlan::Dial& next, Clock::time_point deadline) {
        if (next.carrier == Carrier::rdma) {
            context_.ports.watch_device(next.pair.local);
        }
        LinkSettings settings = context_.link.settings();
        settings.carrier = next.carrier;
        settings.tag = offer_.join_secret;
        settings.connection.source = next.pair.local.to_string();
        settings.connection.gate.reset();  // a cut rail's dials must not hold up those of a mesh
        auto rail = std::make_unique<LinkRail>(context_.reactor, settings, next.rail, context_.on_change);
        const uint16_t port = next.carrier == Carrier::rdma ? offer_.rdma_port : offer_.tcp_port;
        HAWSER_CHECK(rail->link().connect(next.pair.remote.with_port(port).to_string(), deadline));
        attempts_.push_back({std::move(rail), deadline, offer_.reply_secret});
        return {};
    }

    AddressPair first_;
    RailPlan plan_;
    RailOffer offer_;
    Reach reach_ = Reach::live_rail;
    bool stale_ = true;
};

}  // namespace

std::unique_ptr<RailKeeper> make_rail_dialer(const RailKeeper::Context& context) {
    return std::make_unique<RailDialer>(context);
}

}  // namespace hawser::detail
