// The Wire of a real link.
#pragma once

#include "libhawser/mesh/peer.hpp"
#include "libhawser/messages/message_channel.hpp"

namespace hawser::detail {

class LinkWire final : public Wire {
public:
    // It fails unless the other end shows `expected`. `on_change` must outlive it.
    LinkWire(std::shared_ptr<MessageChannel> channel, const NodeTag& expected, Job& on_change);
    ~LinkWire() override { channel_->drop(); }

    [[nodiscard]] bool came_up() const override { return channel_->link().came_up(); }
    [[nodiscard]] std::optional<Error> failure() const override;
    [[nodiscard]] bool has_room() const override;
    void write(Bytes message) override;
    std::optional<Message> read() override;
    void close() override;
    void time_out() override { channel_->give_up(std::errc::timed_out); }

private:
    std::shared_ptr<MessageChannel> channel_;
    NodeTag expected_;
};

}  // namespace hawser::detail
