// The inside of Messages, and what carries the notes of a block transfer: puts messages together again.
//
// Frames stay unread, which slows the sender, until someone asks for a message. If nobody does for
// a moment, some are read ahead, so that two ends which both send before they receive don't block.
#pragma once

#include "libhawser/channel/channel.hpp"
#include "libhawser/loop/callback_slot.hpp"

namespace hawser::detail {

class MessageChannel : public Channel {
public:
    MessageChannel(const std::shared_ptr<Reactor>& reactor, const LinkSettings& settings,
                   LinkKind kind = LinkKind::messages);
    ~MessageChannel() override { MessageChannel::drop(); }

    Operation<Message> receive(const Until& until);
    void on_message(Callback<void(Message)> callback);
    void on_disconnect(Callback<void(Result<>)> callback);
    void drop() noexcept override;

    // For the library's own users, which read with these.
    Callback<void()> on_progress;
    bool has_message();
    Message take_message();

private:
    struct Receive final : Waiter<Message> {
        explicit Receive(MessageChannel& its_channel)
            : Waiter(its_channel.link_.reactor()), channel(its_channel) {}
        void on_interrupt(std::errc why) override {
            channel.receives_.finish(*this, interruption_error(why, channel.link_.site(Step::receive)));
        }

        MessageChannel& channel;
    };

    void advance() override;
    bool assemble();
    bool take_record(const Record& record);
    void read_ahead();
    void on_lull_timer();
    void call_back();
    [[nodiscard]] Error end_error() const;

    MessageQueue ready_;
    Message partial_;
    size_t filled_ = 0;
    bool out_of_memory_ = false;
    WaitQueue<Receive> receives_;
    CallbackSlot<void(Message)> on_message_;
    Callback<void(Result<>)> on_disconnect_;
    uint64_t taken_ = 0;
    uint64_t taken_before_lull_ = 0;
    Job callback_job_;
    Timer lull_timer_;
};

}  // namespace hawser::detail
