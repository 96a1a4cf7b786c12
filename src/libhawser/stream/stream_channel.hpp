// The inside of a Stream: its receiving side, and its descriptor.
#pragma once

#include "common/base/fd.hpp"
#include "libhawser/channel/channel.hpp"

namespace hawser::detail {

class StreamChannel final : public Channel {
public:
    StreamChannel(const std::shared_ptr<Reactor>& reactor, const LinkSettings& settings);
    ~StreamChannel() override { Channel::drop(); }

    Operation<size_t> receive(std::span<const ByteSpan> pieces, bool fill, const Until& until);
    bool has_data();
    Result<size_t> try_receive(ByteSpan into);
    Result<size_t> try_send(Bytes data);
    Result<int> fd();

private:
    struct ReceiveState {
        Pieces<ByteSpan> pieces;
        bool fill = false;
        Clock::time_point deadline;
    };
    using Receive = WaitQueue<size_t, ReceiveState>::Waiter;

    void advance() override;
    bool on_plain_data() override;

    size_t read_some(ByteSpan into);
    [[nodiscard]] bool at_end() const;
    [[nodiscard]] bool readable() const;
    void serve_receives();
    void on_lull();
    bool serve(Receive& receive);
    void answer_want(const Receive& receive);
    void interrupt(Receive& receive, std::errc why);
    void show_readable();

    WaitQueue<size_t, ReceiveState> receives_;
    bool shut_down_by_peer_ = false;
    base::Fd poll_fd_;
    base::Fd readable_fd_;
    bool shown_readable_ = false;
    Timer lull_timer_;
    bool served_lately_ = false;
};

}  // namespace hawser::detail
