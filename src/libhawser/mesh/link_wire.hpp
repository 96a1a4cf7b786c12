// The Wire of a real link of messages.
#pragma once

#include "libhawser/mesh/peer.hpp"
#include "libhawser/messages/message_channel.hpp"

namespace hawser::detail {

// It is in its mesh's list of dials until it has come up.
class LinkWire final : public Wire, public Linked {
public:
    // It fails unless the other end shows `expected`. `on_change` must outlive it.
    LinkWire(std::shared_ptr<MessageChannel> channel, const NodeTag& expected, Job& on_change);
    ~LinkWire() override { channel_->drop(); }

    [[nodiscard]] bool came_up() const override { return channel_->came_up(); }
    [[nodiscard]] std::optional<Error> failure() const override;
    [[nodiscard]] bool has_room() const override { return !write_failure_ && channel_->all_sent(); }
    void write(Bytes message) override;
    bool take_back() override;
    std::optional<Message> read() override;
    void close() override { channel_->start_closing(); }
    void time_out() override { channel_->give_up(std::errc::timed_out); }

    // A dial that is new, or has got as far as its buffers, takes time and locked memory that others need.
    [[nodiscard]] bool is_busy_dial(Clock::time_point now) const;

    static constexpr std::chrono::milliseconds time_to_get_buffers{50};

private:
    std::shared_ptr<MessageChannel> channel_;
    NodeTag expected_;
    Clock::time_point made_at_ = Clock::now();
    std::optional<Error> write_failure_;
    Message copy_;  // of what is being sent
    Operation<> sending_;
};

}  // namespace hawser::detail
