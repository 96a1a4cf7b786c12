#include "libhawser/blocks/ring_receiver.hpp"

namespace hawser::detail {
namespace {

constexpr size_t most_unread_senders = 256;

bool any_overlap(std::vector<ByteSpan> blocks) {
    std::sort(blocks.begin(), blocks.end(),
              [](ByteSpan a, ByteSpan b) { return std::less{}(a.data(), b.data()); });
    return std::adjacent_find(blocks.begin(), blocks.end(), [](ByteSpan a, ByteSpan b) {
               return std::less{}(b.data(), a.data() + a.size());
           }) != blocks.end();
}

const char* fault_in_ring(const Ring& ring) {
    if (ring.blocks.empty() || ring.blocks.size() > most_ring_blocks) {
        return "a ring has 1 to 4096 blocks";
    }
    if (ring.senders == 0 || ring.senders > most_block_peers) {
        return "a ring has 1 to 64 senders";
    }
    const size_t size = ring.blocks.front().size();
    const auto unlike = [&](ByteSpan block) { return block.size() != size || block.empty(); };
    if (std::any_of(ring.blocks.begin(), ring.blocks.end(), unlike) || any_overlap(ring.blocks)) {
        return "a ring's blocks must be of one size, not empty, and must not overlap";
    }
    if (ring.slice_size == 0 ? ring.slice_offset != 0
                             : ring.slice_size > size || ring.slice_offset > size - ring.slice_size) {
        return "the slice must have a size, and lie within the block";
    }
    return nullptr;
}

std::vector<ByteSpan> offered_parts(const Ring& ring) {
    std::vector<ByteSpan> parts = ring.blocks;
    for (ByteSpan& part : parts) {
        part = ring.slice_size != 0 ? part.subspan(ring.slice_offset, ring.slice_size) : part;
    }
    return parts;
}

// Blocks that adjoin share a registration. Nothing between or beside them is covered.
std::vector<ByteSpan> adjoining_runs(const std::vector<ByteSpan>& blocks) {
    std::vector<ByteSpan> runs;
    for (const ByteSpan block : blocks) {
        if (!runs.empty() && runs.back().data() + runs.back().size() == block.data() &&
            runs.back().size() + block.size() <= verbs::largest_window) {
            runs.back() = {runs.back().data(), runs.back().size() + block.size()};
        } else {
            runs.push_back(block);
        }
    }
    return runs;
}

LinkSettings in_group(LinkSettings settings, std::shared_ptr<GroupState> group) {
    settings.connection.group = std::move(group);
    return settings;
}

}  // namespace

Operation<BlockReceiver> RingReceiver::listen(Loop& loop, std::string_view address, const Ring& ring,
                                              const Until& until, const LinkSettings& settings) {
    using Made = Result<std::shared_ptr<RingReceiver>>;
    return start_handle<BlockReceiver>(
        loop, Step::listen, until, [&](const std::shared_ptr<Reactor>& reactor) -> Made {
            if (const char* fault = fault_in_ring(ring)) {
                return make_error(std::errc::invalid_argument, {Step::listen}, fault);
            }
            auto receiver =
                std::make_shared<RingReceiver>(reactor, offered_parts(ring), ring.senders, settings);
            HAWSER_CHECK(receiver->listener_->listen(address));
            return receiver;
        });
}

RingReceiver::RingReceiver(std::shared_ptr<Reactor> reactor, std::vector<ByteSpan> blocks, unsigned senders,
                           const LinkSettings& settings)
    : reactor_(std::move(reactor)),
      blocks_(std::move(blocks)),
      has_own_group_(!settings.connection.group),
      group_(has_own_group_ ? std::make_shared<GroupState>(false) : settings.connection.group),
      ledger_(blocks_.front().size(), blocks_.size(), senders),
      joined_(*reactor_, Step::receive),
      completed_(*reactor_, Step::receive),
      controls_(*reactor_, Step::receive),
      listener_(std::make_shared<LinkAcceptor>(reactor_, LinkKind::blocks, in_group(settings, group_),
                                               LinkAcceptor::factory<NoteChannel>)),
      job_(*reactor_, [this] { advance(); }) {
    share_ring();
    listener_->on_settled = [this](Result<> outcome) { std::exchange(on_settled, {})(std::move(outcome)); };
    listener_->on_link = [this](std::shared_ptr<Channel> channel) { admit(std::move(channel)); };
    listener_->on_failure = [this] { job_.schedule(); };
    listener_->has_room = [this, most = size_t{senders} + settings.backlog](size_t held) {
        return held + peers_.size() < most && completed_.unclaimed() < blocks_.size() + most_unread_senders;
    };
}

// The program's group may have the memory already. It is registered when a sender joins, so that a failure
// can be reported by receive().
void RingReceiver::share_ring() {
    for (const ByteSpan run : adjoining_runs(blocks_)) {
        auto memory = std::make_shared<GroupMemory>();
        memory->bytes = run;
        memory->registered_at_first_use = true;
        if (Result<SharedRegion> added = group_->add(memory)) {
            shared_.push_back(std::move(*added));
        }
    }
}

RingReceiver::Peer::Peer(Reactor& reactor, std::shared_ptr<NoteChannel> its_channel)
    : channel(std::move(its_channel)), patience(reactor, [this] {
          channel->link().end(Error{std::errc::timed_out, Step::handshake}, Goodbye::dropped);
      }) {}

// A peer may stay without a seat, or after it has finished, only for a while.
void RingReceiver::admit(std::shared_ptr<Channel> channel) noexcept {
    try {
        Peer& peer =
            peers_.emplace_back(*reactor_, std::static_pointer_cast<NoteChannel>(std::move(channel)));
        peer.channel->on_progress = [this] { job_.schedule(); };
        peer.patience.set_after(peer.channel->link().settings().peer_timeout);
    } catch (const std::bad_alloc&) {
        return;  // the link is dropped, which tells the peer
    }
}

void RingReceiver::advance() noexcept {
    try {
        peers_.remove_if([this](Peer& peer) { return read_notes(peer); });
        deliver();
        if (peers_.empty() && has_own_group_ && !listener_->is_shaking_hands()) {
            group_->forget(nullptr);  // so that a ring without senders holds no device
        }
    } catch (const std::bad_alloc&) {
        peers_.clear();
        listener_->drop();
        close_queues(Error{std::errc::not_enough_memory, Step::receive});
    }
    // A program that hears of the end may leave at once, so the senders get their confirmation first.
    const auto seated = [](const Peer& peer) { return peer.seat.has_value(); };
    if (ledger_.over() && std::none_of(peers_.begin(), peers_.end(), seated)) {
        close_queues(make_error(std::errc::no_message_available, {Step::receive, local_address()},
                                "the senders have finished"));
    } else if (listener_->failure() && peers_.empty()) {
        close_queues(*listener_->failure());
    }
}

void RingReceiver::close_queues(const Error& why) {
    joined_.close(why);
    completed_.close(why);
    controls_.close(why);
}

// Returns whether the peer is gone. Its QP has been destroyed by then, so it can write no more.
bool RingReceiver::read_notes(Peer& peer) {
    const bool seated = peer.seat.has_value();
    const bool gone = peer.channel->read_notes(seated ? &controls_ : nullptr, peer.seat.value_or(0),
                                               [&](const Note& received) { return on_note(peer, received); });
    if (gone && peer.seat && !peer.done) {
        report_loss(peer);
    }
    return gone;
}

Violation RingReceiver::on_note(Peer& peer, const Note& received) {
    const auto* hello = std::get_if<note::Hello>(&received);
    if (peer.done || peer.seat.has_value() == (hello != nullptr)) {
        return "a note out of turn";
    }
    if (hello != nullptr) {
        greet(peer, *hello);
    } else if (const auto* filled = std::get_if<note::Filled>(&received)) {
        return ledger_.filled(*peer.seat, filled->sequence, filled->bytes);
    } else if (std::holds_alternative<note::Finish>(received)) {
        peer.done = true;
        for (Region& region : peer.regions) {
            Access::state(region)->close();
        }
        peer.regions.clear();
        ledger_.finish(*peer.seat);
        peer.patience.set_after(peer.channel->link().settings().peer_timeout);
    } else {
        return "a note that only a receiver sends";
    }
    return nullptr;
}

void RingReceiver::greet(Peer& peer, const note::Hello& hello) {
    Link& link = peer.channel->link();
    if (link.ended()) {
        peer.done = true;
        return;
    }
    if (const char* no_seat = ledger_.refusal_of(hello.stripes)) {
        refuse(peer, no_seat);
        return;
    }
    SenderInfo info{0, link.site(Step::accept).peer, std::string{hello.header}};
    Result<note::Welcome> welcome = expose_ring(peer);
    if (!welcome) {
        refuse(peer, welcome.error().cause());
        completed_.put(welcome.error());
        return;
    }
    info.index = ledger_.join(hello.stripes);
    peer.seat = info.index;
    peer.patience.cancel();
    welcome->first_sequence = ledger_.next_sequence(info.index);
    peer.channel->tell(std::move(*welcome));
    if (joined_.unclaimed() >= most_unread_senders) {
        (void)joined_.take_unclaimed();
    }
    joined_.put(std::move(info));
}

void RingReceiver::refuse(Peer& peer, std::string_view why) {
    peer.done = true;
    peer.regions.clear();
    peer.channel->tell(note::Refused{why});
    peer.channel->start_closing();
}

Result<note::Welcome> RingReceiver::expose_ring(Peer& peer) {
    const size_t size = blocks_.front().size();
    note::Welcome welcome{size, 0, ledger_.limit(), {}};
    for (const ByteSpan run : adjoining_runs(blocks_)) {
        peer.regions.push_back(
            HAWSER_CHECK(RegionState::expose(peer.channel->link().regions(), run, RemoteAccess::write)));
    }
    for (Region& region : peer.regions) {
        const RemoteMemory start = HAWSER_CHECK(Access::state(region)->open());
        for (size_t offset = 0; offset < region.size(); offset += size) {
            welcome.places.push_back({start.address + offset, start.key});
        }
    }
    return welcome;
}

// The blocks that it completed come before the report, and those that its loss damages after it.
void RingReceiver::report_loss(Peer& peer) {
    const Link& link = peer.channel->link();
    const std::string_view cause = link.failure().cause();
    deliver();
    peer.regions.clear();
    ledger_.lose(*peer.seat);
    completed_.put(format_error(std::errc::connection_reset, link.site(Step::receive), {},
                                "sender %u was lost at block %llu: %.*s", *peer.seat,
                                static_cast<unsigned long long>(ledger_.next_sequence(*peer.seat)),
                                static_cast<int>(cause.size()), cause.data()));
    deliver();
}

void RingReceiver::deliver() {
    while (const std::optional<Ledger::Completed> done = ledger_.take_completed()) {
        const auto index = static_cast<size_t>(done->sequence % blocks_.size());
        const Block::Fill partial = done->damaged ? Block::Fill::damaged : Block::Fill::cut_short;
        completed_.put(Access::make<Block>(weak_from_this(),
                                           blocks_[index].first(static_cast<size_t>(done->extent)),
                                           static_cast<size_t>(done->size), index, done->sequence,
                                           done->whole ? Block::Fill::whole : partial));
    }
}

void RingReceiver::give_back(uint64_t sequence) noexcept {
    const uint64_t before = ledger_.limit();
    ledger_.give_back(sequence);
    for (Peer& peer : peers_) {
        if (ledger_.limit() != before && peer.seat && !peer.done && !reactor_->inherited()) {
            peer.channel->tell(note::Free{ledger_.limit()});
        }
    }
}

Operation<ControlMessage> RingReceiver::receive_control(const Until& until) {
    job_.schedule();
    return controls_.wait(until);
}

Result<> RingReceiver::send_control(std::optional<unsigned> sender, std::string_view key,
                                    std::string_view value) noexcept {
    std::optional<Result<>> outcome;
    for (Peer& peer : peers_) {
        if (peer.seat && !peer.done && (!sender || sender == peer.seat)) {
            Result<> sent = peer.channel->send_control(key, value);
            outcome = outcome && !*outcome ? *outcome : sent;
        }
    }
    return outcome ? *outcome
                   : make_error(std::errc::not_connected, {Step::send, local_address()},
                                "no such sender is connected");
}

}  // namespace hawser::detail
