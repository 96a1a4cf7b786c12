#include "libhawser/channel/link_listener.hpp"

#include "common/base/log.hpp"

namespace hawser::detail {
namespace {

void log_refusal(const Error& why) {
    HAWSER_LOG(info, "a link was not accepted: %.*s", static_cast<int>(why.cause().size()),
               why.cause().data());
}

}  // namespace

LinkListener::LinkListener(std::shared_ptr<Reactor> reactor, LinkKind kind, LinkSettings settings,
                           Factory make)
    : has_room([this](size_t held) { return held < settings_.backlog; }),
      reactor_(std::move(reactor)),
      kind_(kind),
      settings_(std::move(settings)),
      make_(make),
      callback_job_(*reactor_, [this] { call_back(); }, Job::Kind::user) {}

Result<> LinkListener::listen(std::string_view address) {
    HAWSER_CHECK(check_settings(settings_, Step::listen));
    settings_.connection.source.clear();
    acceptor_ = HAWSER_CHECK(Acceptor::listen(reactor_, address, settings_.connection, *this));
    return {};
}

void LinkListener::on_listening() {
    const std::shared_ptr<LinkListener> keep = shared_from_this();
    local_ = acceptor_->local_address();
    std::exchange(on_settled, {})(Result<>{});
}

void LinkListener::give_up(std::errc why) {
    on_listen_failed(acceptor_->interruption(why));
}

void LinkListener::on_listen_failed(const Error& why) {
    const std::shared_ptr<LinkListener> keep = shared_from_this();
    failure_ = why;
    acceptor_.reset();
    serve();
    if (on_settled) {
        std::exchange(on_settled, {})(*failure_);
    } else if (on_failure) {
        on_failure();
    }
}

void LinkListener::drop() noexcept {
    acceptor_.reset();
    shaking_.clear();
    ready_.clear();
    takers_.clear();
    on_connect_.set({});
}

void LinkListener::on_request(std::unique_ptr<Endpoint> request) {
    Handshake asked;
    const bool fits = vet_handshake(request->peer_data(), kind_, asked) == Refusal::none;
    if (fits && !has_room(shaking_.size() + ready_.size())) {
        (void)request->reject(encode_refusal(kind_, Refusal::busy));
        return;
    }
    try {
        shake_hands(request);
    } catch (const std::bad_alloc&) {
        (void)request->reject(encode_refusal(kind_, Refusal::resources));
    }
}

void LinkListener::shake_hands(std::unique_ptr<Endpoint>& request) {
    const auto place = shaking_.insert(shaking_.end(), make_(reactor_, settings_));
    if (const Result<> accepted = (*place)->link().accept(std::move(request)); !accepted) {
        log_refusal(accepted.error());
        shaking_.erase(place);
        return;
    }
    (*place)->on_settled = [this, place](const Result<>& outcome) {
        if (outcome) {
            ready_.splice(ready_.end(), shaking_, place);
            serve();
        } else {
            log_refusal(outcome.error());
            shaking_.erase(place);
        }
    };
}

std::shared_ptr<Channel> LinkListener::take_ready() {
    std::shared_ptr<Channel> channel = std::move(ready_.front());
    ready_.pop_front();
    return channel;
}

void LinkListener::serve() {
    while (!takers_.empty() && (!ready_.empty() || failure_)) {
        takers_.front()->give(ready_.empty() ? Result<std::shared_ptr<Channel>>{*failure_} : take_ready());
        takers_.pop_front();
    }
    while (on_link && !ready_.empty()) {
        on_link(take_ready());
    }
    if (on_connect_ && !ready_.empty()) {
        callback_job_.schedule();
    }
}

void LinkListener::on_connect(Callback<void(Messages)> callback) {
    on_connect_.set(std::move(callback));
    serve();
}

void LinkListener::call_back() {
    const std::shared_ptr<LinkListener> keep = shared_from_this();
    if (on_connect_ && !ready_.empty()) {
        callback_job_.schedule();
        on_connect_(Handles::make<Messages>(take_ready()));
    }
}

}  // namespace hawser::detail
