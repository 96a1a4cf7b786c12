// The inside of a BlockReceiver.
#pragma once

#include "libhawser/blocks/ledger.hpp"
#include "libhawser/blocks/note_channel.hpp"
#include "libhawser/channel/link_acceptor.hpp"

namespace hawser::detail {

class RingReceiver : public std::enable_shared_from_this<RingReceiver> {
public:
    static Operation<BlockReceiver> listen(Loop& loop, std::string_view address, const Ring& ring,
                                           const Until& until, const LinkSettings& settings);

    RingReceiver(std::shared_ptr<Reactor> reactor, std::vector<ByteSpan> blocks, unsigned senders,
                 const LinkSettings& settings);

    Callback<void(Result<>)> on_settled;
    void give_up(std::errc why) { listener_->give_up(why); }

    [[nodiscard]] const Address& local_address() const { return listener_->local_address(); }
    Operation<SenderInfo> next_sender(const Until& until) { return joined_.wait(until); }
    Operation<Block> receive(const Until& until) { return completed_.wait(until); }
    Operation<ControlMessage> receive_control(const Until& until);
    Result<> send_control(std::optional<unsigned> sender, std::string_view key,
                          std::string_view value) noexcept;
    void give_back(uint64_t sequence) noexcept;

private:
    struct Peer {
        Peer(Reactor& reactor, std::shared_ptr<NoteChannel> its_channel);

        std::vector<Region> regions;
        std::shared_ptr<NoteChannel> channel;  // after the regions, so that its QP goes before they do
        std::optional<unsigned> seat;
        bool done = false;  // it has finished, or been refused
        Timer patience;
    };

    void share_ring();
    void admit(std::shared_ptr<Channel> channel) noexcept;
    void advance() noexcept;
    bool read_notes(Peer& peer);
    Violation on_note(Peer& peer, const Note& received);
    void greet(Peer& peer, const note::Hello& hello);
    static void refuse(Peer& peer, std::string_view why);
    Result<note::Welcome> expose_ring(Peer& peer);
    void report_loss(Peer& peer);
    void deliver();
    void close_queues(const Error& why);

    std::shared_ptr<Reactor> reactor_;
    std::vector<ByteSpan> blocks_;
    bool has_own_group_;
    std::shared_ptr<GroupState> group_;
    std::vector<SharedRegion> shared_;
    Ledger ledger_;
    WaitQueue<SenderInfo> joined_;
    WaitQueue<Block> completed_;
    WaitQueue<ControlMessage> controls_;
    std::list<Peer> peers_;
    std::shared_ptr<LinkAcceptor> listener_;
    Job job_;
};

}  // namespace hawser::detail
