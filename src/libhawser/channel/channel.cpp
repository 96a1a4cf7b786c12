#include "libhawser/channel/channel.hpp"

namespace hawser::detail {

Channel::Channel(std::shared_ptr<Reactor> reactor, LinkKind kind, const LinkSettings& settings)
    : link_(std::move(reactor), kind, settings, *this), writer_(link_, kind != LinkKind::stream) {}

Violation Channel::on_control_record(const Record& /*record*/) {
    return "an offer of memory on a link that takes none";
}

void Channel::on_link_progress() {
    const std::shared_ptr<Channel> keep = shared_from_this();
    if (link_.came_up() || link_.ended()) {
        settle();
        advance_all();
    }
}

void Channel::settle() {
    if (on_settled) {
        std::exchange(on_settled, {})(link_.came_up() ? Result<>{} : link_.failure());
    }
}

void Channel::give_up(std::errc why) {
    const std::shared_ptr<Channel> keep = shared_from_this();
    link_.give_up(why);
    if (on_settled) {
        std::exchange(on_settled, {})(link_.failure());
    }
}

void Channel::advance_all() {
    advance();
    writer_.advance();
    if (closing_ && writer_.idle() && !has_transfers()) {
        link_.close();
    }
    vigils_.for_each([this](Vigil& vigil) { review(vigil); });
}

void Channel::drop() noexcept {
    if (!link_.ended()) {
        link_.end(
            make_error(std::errc::operation_canceled, link_.site(Step::close), "the link was destroyed"),
            Goodbye::dropped);
    }
    advance_all();
}

Operation<> Channel::check(const Until& until) {
    return await(Awaited::answer, Step::wait, until);
}

Operation<> Channel::close(const Until& until) {
    start_closing();
    return await(Awaited::close, Step::close, until);
}

Operation<> Channel::closed(const Until& until) {
    return await(Awaited::end, Step::wait, until);
}

void Channel::start_closing() {
    closing_ = true;
    writer_.refuse_more();
    link_.look_soon();
}

Operation<> Channel::await(Awaited awaited, Step step, const Until& until) {
    return start_operation<void>(link_.reactor(), step, [&](Promise<>& promise) -> Result<> {
        Vigil& vigil = vigils_.spare(*this);
        vigil.awaited = awaited;
        vigil.ticket = awaited == Awaited::answer ? link_.request_probe() : 0;
        vigils_.push(vigil, std::move(promise));
        vigil.limit(until);
        if (link_.ended()) {
            link_.look_soon();
        }
        return {};
    });
}

void Channel::review(Vigil& vigil) {
    if (vigil.awaited == Awaited::answer && link_.probe_answered(vigil.ticket)) {
        vigils_.finish(vigil, Result<>{});
    } else if (!link_.ended()) {
        return;
    } else if (vigil.awaited == Awaited::close) {
        vigils_.finish(vigil, closing_result());
    } else {
        const bool as_awaited = vigil.awaited == Awaited::end && link_.closed_cleanly();
        vigils_.finish(vigil, as_awaited ? Result<>{} : link_.failure(Step::wait));
    }
}

Result<> Channel::closing_result() const {
    if (link_.ending() == Link::Ending::broken) {
        return link_.failure(Step::close);
    }
    if (writer_.lost_some() || !link_.delivered()) {
        return make_error(std::errc::broken_pipe, link_.site(Step::close),
                          "the peer left before it had all that was sent");
    }
    return {};
}

void Channel::interrupt(Vigil& vigil, std::errc why) {
    if (vigil.awaited != Awaited::close) {
        vigils_.finish(vigil, interruption_error(why, link_.site(Step::wait)));
        return;
    }
    const Error error = make_error(why, link_.site(Step::close),
                                   "the link was closed before the peer had confirmed all that was sent",
                                   "allow more time, or see why the peer doesn't read");
    link_.end(error, Goodbye::dropped);
    vigils_.finish(vigil, error);
}

}  // namespace hawser::detail

namespace hawser {

LinkEnd::LinkEnd() noexcept = default;
LinkEnd::LinkEnd(std::shared_ptr<detail::Channel> channel) noexcept : channel_(std::move(channel)) {}
LinkEnd::LinkEnd(LinkEnd&& other) noexcept = default;

LinkEnd& LinkEnd::operator=(LinkEnd&& other) noexcept {
    if (this != &other) {
        const LinkEnd old{std::exchange(channel_, std::move(other.channel_))};
    }
    return *this;
}

LinkEnd::~LinkEnd() {
    if (channel_) {
        channel_->drop();
    }
}

bool LinkEnd::is_open() const noexcept {
    return channel_ && !channel_->link().ended();
}

Address LinkEnd::local_address() const noexcept {
    return channel_ ? channel_->link().site(Step::wait).local : Address{};
}

Address LinkEnd::peer_address() const noexcept {
    return channel_ ? channel_->link().site(Step::wait).peer : Address{};
}

LinkTag LinkEnd::peer_tag() const noexcept {
    return channel_ ? channel_->link().peer().tag : LinkTag{};
}

LinkStats LinkEnd::stats() const noexcept {
    return channel_ ? channel_->link().stats() : LinkStats{};
}

Result<Region> LinkEnd::allocate(std::size_t size, RemoteAccess access) noexcept {
    if (!is_open()) {
        return channel_ ? channel_->link().failure(Step::register_memory)
                        : detail::empty_handle_error(Step::register_memory);
    }
    return detail::RegionState::allocate({&channel_->link().regions(), 1}, size, access);
}

Operation<> LinkEnd::flush(const Until& until) {
    return channel_ ? channel_->writer().flush(until) : detail::on_empty_handle<void>();
}

Operation<> LinkEnd::check(const Until& until) {
    return channel_ ? channel_->check(until) : detail::on_empty_handle<void>();
}

Operation<> LinkEnd::close(const Until& until) {
    return channel_ ? channel_->close(until) : detail::on_empty_handle<void>();
}

Operation<> LinkEnd::closed(const Until& until) {
    return channel_ ? channel_->closed(until) : detail::on_empty_handle<void>();
}

}  // namespace hawser
