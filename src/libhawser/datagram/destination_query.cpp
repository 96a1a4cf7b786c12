// Asks a remote datagram endpoint for its QP number.
#include "libhawser/connect/resolver.hpp"
#include "libhawser/datagram/datagram_port.hpp"

namespace hawser::detail {
namespace {

// A change of the peer's neighbour entry gives the same event as a query that has timed out. In the
// first case the kernel goes on repeating the query, so an answer may still come.
constexpr std::chrono::seconds two_query_repeats{10};

// It owns itself until it has an answer.
class DestinationQuery final : public PortUser, private ResolverObserver, private CmHandler {
public:
    explicit DestinationQuery(DatagramPort& port)
        : port_(port),
          settings_(port.settings()),
          resolver_(*port.reactor(), RDMA_PS_UDP, settings_, times_, *this),
          next_address_(*port.reactor(), [this] { try_next(interruption(std::errc::timed_out)); }) {
        settings_.source = port.local_address().with_port(0).to_string();
    }

    Result<> start(std::string_view target, const Until& until) {
        return resolver_.start(target, until.deadline());
    }

    Operation<Destination> run(std::unique_ptr<DestinationQuery> self, const Until& until) {
        Operation<Destination> operation = promise_.start(*port_.reactor(), Step::connect);
        if (promise_.pending()) {
            self_ = std::move(self);
            port_.add_user(*this);
            promise_.limit(until, [this](std::errc why) { finish(interruption(why)); });
        }
        return operation;
    }

private:
    void on_route(CmId id) override {
        id_ = std::move(id);
        id_.set_handler(this);
        rdma_conn_param request{};
        if (rdma_connect(id_.get(), &request) != 0) {
            try_next(call_error(errno, site()));
        } else {
            next_address_.set(resolver_.turn_ends());
        }
    }

    void on_cm_event(const CmEvent& event) override {
        if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
            auto route = port_.route_to(event.param.ud, site());
            finish(route ? Result<Destination>{Access::make<Destination>(*route)} : route.error());
        } else if (event.type == RDMA_CM_EVENT_UNREACHABLE && event.status == -ETIMEDOUT) {
            next_address_.set(std::min(resolver_.turn_ends(), Clock::now() + two_query_repeats));
        } else if (event.type != RDMA_CM_EVENT_ADDR_CHANGE) {
            try_next(event.error(site()));
        }
    }

    void on_no_route(const Error& why) override { finish(why); }
    void on_port_closed(const Error& why) override { finish(with_step(why, Step::connect)); }

    void try_next(const Error& why) {
        next_address_.cancel();
        id_ = {};
        resolver_.next(why);
    }

    void finish(Result<Destination> result) {
        const auto last = std::move(self_);
        promise_.complete(std::move(result));
    }

    [[nodiscard]] Site site() const { return {Step::connect, port_.local_address(), id_.peer_address()}; }

    [[nodiscard]] Error interruption(std::errc why) const {
        return id_ ? unanswered_error(why, site()) : resolver_.interruption(why);
    }

    DatagramPort& port_;
    ConnectSettings settings_;
    StepTimes times_;
    Resolver resolver_;
    Timer next_address_;
    CmId id_;
    Promise<Destination> promise_;
    std::unique_ptr<DestinationQuery> self_;
};

}  // namespace

Operation<Destination> resolve_destination(DatagramPort& port, std::string_view target, const Until& until) {
    auto query = or_out_of_memory(Step::connect, [&]() -> Result<std::unique_ptr<DestinationQuery>> {
        HAWSER_CHECK(port.check_open(Step::connect));
        auto made = std::make_unique<DestinationQuery>(port);
        HAWSER_CHECK(made->start(target, until));
        return made;
    });
    if (!query) {
        return ready<Destination>(*port.reactor(), query.error());
    }
    DestinationQuery& started = **query;
    return started.run(*std::move(query), until);
}

}  // namespace hawser::detail
