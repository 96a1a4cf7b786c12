// Shakes hands with every peer that asks, and holds the links until they are taken.
#pragma once

#include <list>

#include "libhawser/channel/channel.hpp"
#include "libhawser/connect/acceptor.hpp"
#include "libhawser/loop/callback_slot.hpp"

namespace hawser::detail {

class LinkListener final : public std::enable_shared_from_this<LinkListener>, private AcceptorObserver {
public:
    using Factory = std::shared_ptr<Channel> (*)(const std::shared_ptr<Reactor>&, const LinkSettings&);

    template <class Derived>
    static std::shared_ptr<Channel> factory(const std::shared_ptr<Reactor>& reactor,
                                            const LinkSettings& settings) {
        return std::make_shared<Derived>(reactor, settings);
    }

    LinkListener(std::shared_ptr<Reactor> reactor, LinkKind kind, LinkSettings settings, Factory make);

    Result<> listen(std::string_view address);
    Callback<void(Result<>)> on_settled;
    void give_up(std::errc why);
    void drop() noexcept;

    [[nodiscard]] const Address& local_address() const { return local_; }
    [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

    template <class Handle>
    Operation<Handle> accept(const Until& until);

    // These get the links that no accept() waits for: the program's callback, or the library's own.
    void on_connect(Callback<void(Messages)> callback);
    Callback<void(std::shared_ptr<Channel>)> on_link;

    // Asked, with the number of links held, before each handshake. By default the backlog decides.
    Callback<bool(size_t held)> has_room;
    Callback<void()> on_failure;

private:
    struct Taker {
        virtual ~Taker() = default;
        virtual void give(Result<std::shared_ptr<Channel>> outcome) = 0;
    };

    void on_listening() override;
    void on_request(std::unique_ptr<Endpoint> request) override;
    void on_listen_failed(const Error& why) override;

    void shake_hands(std::unique_ptr<Endpoint>& request);
    void serve();
    void call_back();
    std::shared_ptr<Channel> take_ready();

    std::shared_ptr<Reactor> reactor_;
    LinkKind kind_;
    LinkSettings settings_;
    Factory make_;
    Address local_;
    std::optional<Error> failure_;
    std::unique_ptr<Acceptor> acceptor_;
    std::list<std::shared_ptr<Channel>> shaking_;
    std::list<std::shared_ptr<Channel>> ready_;
    std::list<std::unique_ptr<Taker>> takers_;
    CallbackSlot<void(Messages)> on_connect_;
    Job callback_job_;
};

template <class Handle>
Operation<Handle> LinkListener::accept(const Until& until) {
    struct HandleTaker final : Taker {
        void give(Result<std::shared_ptr<Channel>> outcome) override {
            promise.complete(outcome ? Result<Handle>{Handles::make<Handle>(std::move(*outcome))}
                                     : outcome.error());
        }
        Promise<Handle> promise;
    };
    return start_operation<Handle>(*reactor_, Step::accept, [&](Promise<Handle>& promise) -> Result<> {
        auto made = std::make_unique<HandleTaker>();
        HandleTaker& taker = *made;
        const auto place = takers_.insert(takers_.end(), std::move(made));
        taker.promise = std::move(promise);
        taker.promise.limit(until, [this, place](std::errc why) {
            (*place)->give(interruption_error(why, {Step::accept, local_}));
            takers_.erase(place);
        });
        serve();
        return {};
    });
}

template <class Handle, class Derived>
Operation<Handle> listen_for(Loop& loop, LinkKind kind, std::string_view address, const Until& until,
                             const LinkOptions& options) {
    const std::shared_ptr<Reactor>& reactor = Access::reactor(loop);
    if (!reactor) {
        return on_empty_handle<Handle>();
    }
    return start_operation<Handle>(*reactor, Step::listen, [&](Promise<Handle>& promise) -> Result<> {
        auto listener = std::make_shared<LinkListener>(reactor, kind, Handles::settings(options),
                                                       LinkListener::factory<Derived>);
        HAWSER_CHECK(listener->listen(address));
        hand_over_when_settled(promise, std::move(listener), until);
        return {};
    });
}

}  // namespace hawser::detail
