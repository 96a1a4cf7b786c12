// What is inside a Stream or a Messages: a link, its writer, and the operations of LinkEnd.
#pragma once

#include "libhawser/channel/writer.hpp"
#include "libhawser/handles.hpp"

namespace hawser::detail {

class Channel : public std::enable_shared_from_this<Channel>, private LinkUser {
public:
    Channel(std::shared_ptr<Reactor> reactor, LinkKind kind, const LinkSettings& settings);
    virtual ~Channel() = default;

    [[nodiscard]] Link& link() { return link_; }
    [[nodiscard]] Writer& writer() { return writer_; }

    // Called once, when the link has come up or has failed to.
    Callback<void(Result<>)> on_settled;
    void give_up(std::errc why);

    Operation<> check(const Until& until);
    Operation<> close(const Until& until);
    Operation<> closed(const Until& until);

    // Closing without an operation: start it, and once the link has ended, ask how it went.
    void start_closing();
    [[nodiscard]] Result<> closing_result() const;

    // Ends the link and every operation. A derived class calls it from its destructor.
    virtual void drop() noexcept;

protected:
    virtual void advance() = 0;
    [[nodiscard]] virtual bool has_transfers() const { return false; }
    Violation on_control_record(const Record& record) override;

    Link link_;
    Writer writer_;

private:
    enum class Awaited { answer, close, end };

    struct Vigil final : Waiter<void> {
        explicit Vigil(Channel& its_channel) : Waiter(its_channel.link_.reactor()), channel(its_channel) {}
        void on_interrupt(std::errc why) override { channel.interrupt(*this, why); }

        Channel& channel;
        Awaited awaited = Awaited::end;
        uint64_t ticket = 0;
    };

    void on_link_progress() override;
    void advance_all();
    void settle();
    Operation<> await(Awaited awaited, Step step, const Until& until);
    void review(Vigil& vigil);
    void interrupt(Vigil& vigil, std::errc why);

    WaitQueue<Vigil> vigils_;
    bool closing_ = false;
};

// Completes an operation with a Handle to `inside` once that has settled, which keeps it alive till then.
template <class Handle, class Inside>
void hand_over_when_settled(Promise<Handle>& promise, std::shared_ptr<Inside> inside, const Until& until) {
    Inside& waited_for = *inside;
    promise.limit(until, [&waited_for](std::errc why) { waited_for.give_up(why); });
    waited_for.on_settled = [kept = std::move(promise),
                             inside = std::move(inside)](const Result<>& outcome) mutable {
        if (outcome) {
            kept.complete(Handles::make<Handle>(std::move(inside)));
        } else {
            kept.complete(outcome.error());
        }
    };
}

template <class Handle, class Derived>
Operation<Handle> dial(Loop& loop, std::string_view target, const Until& until, const LinkOptions& options) {
    const std::shared_ptr<Reactor>& reactor = Access::reactor(loop);
    if (!reactor) {
        return on_empty_handle<Handle>();
    }
    return start_operation<Handle>(*reactor, Step::connect, [&](Promise<Handle>& promise) -> Result<> {
        HAWSER_CHECK(check_settings(Handles::settings(options), Step::connect));
        std::shared_ptr<Channel> channel = std::make_shared<Derived>(reactor, Handles::settings(options));
        HAWSER_CHECK(channel->link().connect(target, until.deadline()));
        hand_over_when_settled(promise, std::move(channel), until);
        return {};
    });
}

inline Error empty_handle_error(Step step) {
    return make_error(std::errc::not_connected, {step}, "the object is empty, or was moved from");
}

}  // namespace hawser::detail
