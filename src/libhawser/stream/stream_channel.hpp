// The inside of a Stream: its receiving side, and its descriptor.
#pragma once

#include "common/base/fd.hpp"
#include "libhawser/channel/channel.hpp"
#include "libhawser/transfer/one_sided.hpp"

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

    [[nodiscard]] OneSided& one_sided() { return one_sided_; }

private:
    struct Receive final : Waiter<size_t> {
        explicit Receive(StreamChannel& its_channel)
            : Waiter(its_channel.link_.reactor()), channel(its_channel) {}
        void on_interrupt(std::errc why) override { channel.interrupt(*this, why, true); }
        void on_overdue() override { channel.interrupt(*this, std::errc::timed_out, false); }

        StreamChannel& channel;
        Pieces<ByteSpan> pieces;
        bool fill = false;
        Clock::time_point deadline;
    };

    void advance() override;
    [[nodiscard]] bool has_transfers() const override { return one_sided_.busy(); }
    Violation on_control_record(const Record& record) override { return one_sided_.on_record(record); }

    size_t read_some(ByteSpan into);
    [[nodiscard]] bool at_end() const;
    [[nodiscard]] bool readable() const;
    void serve_receives();
    bool serve(Receive& receive);
    void answer_want(const Receive& receive);
    void interrupt(Receive& receive, std::errc why, bool at_any_cost);
    void show_readable();

    OneSided one_sided_{link_};
    WaitQueue<Receive> receives_;
    bool shut_down_by_peer_ = false;
    base::Fd poll_fd_;
    base::Fd readable_fd_;
    bool shown_readable_ = false;
    Timer lull_timer_;
};

}  // namespace hawser::detail
