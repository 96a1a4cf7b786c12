#include "libhawser/carrier/chosen_carrier.hpp"

#include "common/base/log.hpp"

namespace hawser::detail {

Result<> ChosenCarrier::connect(Carrier carrier, const std::shared_ptr<Reactor>& reactor,
                                std::string_view target, const CarrierSettings& settings,
                                Clock::time_point deadline, CarrierUser& user) {
    connection_ = HAWSER_CHECK(provider_of(carrier).connect(reactor, target, settings, deadline, user));
    reason_ = carrier == Carrier::any ? "RDMA works, and is preferred"
                                      : "it is the only carrier that this end allows";
    if (carrier == Carrier::any) {
        // NOLINTNEXTLINE(modernize-make-unique): a Timer can't be moved
        fallback_.reset(new Fallback{reactor, std::string{target}, settings, deadline, user,
                                     Timer{*reactor, [this] { start_tcp(); }}});
        fallback_->timer.set(rdma_attempt_ends(deadline));
    }
    return {};
}

void ChosenCarrier::adopt(std::unique_ptr<CarrierConnection> request) {
    connection_ = std::move(request);
    reason_ = "the peer connected with it";
}

// This comes from inside the old carrier, which is therefore replaced later.
bool ChosenCarrier::fall_back(const Error& why) noexcept {
    if (!fallback_ || !tcp_may_help(why)) {
        return false;
    }
    connection_->stop();
    fallback_->rdma_failure = why;
    fallback_->timer.set(Clock::time_point{});
    return true;
}

void ChosenCarrier::start_tcp() {
    const Error failure = interruption(std::errc::timed_out);
    const std::unique_ptr<Fallback> plan = std::move(fallback_);
    connection_->stop();
    const Result<> started = or_out_of_memory(Step::connect, [&]() -> Result<> {
        reason_ = rdma_failure_.assign("RDMA was tried first: ").append(failure.cause());
        HAWSER_LOG(info, "a link to %s tries TCP. %s", plan->target.c_str(), rdma_failure_.c_str());
        connection_ = HAWSER_CHECK(
            provider_of(Carrier::tcp)
                .connect(plan->reactor, plan->target, plan->settings, plan->deadline, plan->user));
        return {};
    });
    if (!started) {
        plan->user.on_ended(started.error(), false);
    }
}

void ChosenCarrier::stop() noexcept {
    fallback_.reset();
    if (connection_) {
        connection_->stop();
    }
}

Error ChosenCarrier::explain(const Error& why) const noexcept {
    return rdma_failure_.empty() ? why : with_words(why, rdma_failure_, {});
}

Error ChosenCarrier::interruption(std::errc why) const noexcept {
    if (fallback_ && fallback_->rdma_failure) {
        return why == std::errc::timed_out ? *fallback_->rdma_failure
                                           : interruption_error(why, {Step::connect});
    }
    return explain(connection_->interruption(why));
}

}  // namespace hawser::detail
