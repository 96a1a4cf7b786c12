#include "libhawser/session/session.hpp"

namespace hawser::detail {
namespace {

constexpr unsigned most_small_in_a_row = 16;
constexpr unsigned most_setbacks = 6;
constexpr size_t most_keys = 65536;

// A peer that kept asking and never took the answers would fill our memory with them.
constexpr size_t most_control_memory = size_t{1} << 20;
constexpr size_t most_notice_memory = 2 * most_keys * smallest_block;

}  // namespace

Session::Session(const Terms& terms, SessionUser& user, LaneTraffic* lanes)
    : terms_(terms), user_(user), lanes_(lanes) {}

template <class Body>
void Session::guarded(Body body) noexcept {
    try {
        if (!failure_) {
            body();
        }
    } catch (const std::bad_alloc&) {
        fail(Error{std::errc::not_enough_memory, Step::send});
    }
}

void Session::fail(const Error& why, bool peer_lost) noexcept {
    if (!failure_) {
        failure_ = {why, peer_lost};
    }
}

void Session::fail_for(Violation violation) {
    fail(format_error(std::errc::protocol_error, {Step::receive, terms_.site.local, terms_.site.peer}, {},
                      "the peer sent %s", violation));
}

void Session::stop() noexcept {
    const Error stopped{std::errc::operation_canceled, Step::close};
    fail(stopped);
    for (Rail& rail : rails_) {
        rail.link->end(stopped, true);
    }
}

void Session::add_rail(RailId id, std::unique_ptr<RailLink> link, const RailInfo& info) {
    rails_.add(id, std::move(link), info);
    rejoin_by_ = Clock::time_point::max();
    queried_key_.reset();
    heard_ = true;
}

void Session::give_up_rail(RailId id, const Error& why) {
    if (Rail* rail = rails_.find(id); rail != nullptr && rails_.has_responsive_rail(rail)) {
        rail->link->end(why, false);
    }
}

void Session::post(std::span<const WorkRequest> batch) noexcept {
    guarded([&] {
        for (const WorkRequest& work : batch) {
            if (work.kind == WorkRequest::Kind::frame) {
                frames_.post(
                    {reinterpret_cast<std::byte*>(static_cast<uintptr_t>(work.local_address)), work.size});
            } else if (work.kind == WorkRequest::Kind::probe) {
                frames_before_probes_.push(frames_.posted());
            }
            striper_.add(work);
        }
    });
}

void Session::lend(std::span<const Buffer> buffers) noexcept {
    guarded([&] {
        for (const Buffer& buffer : buffers) {
            frames_.lend(buffer);
        }
    });
}

void Session::send_addresses(ByteView body) noexcept {
    guarded([&] { control_.push(make_chunk(ChunkType::addresses, body)); });
}

void Session::send_key(RailId id, const RailKey& key) noexcept {
    guarded([&] {
        if (Rail* rail = rails_.find(id); rail != nullptr && rail->notices.footprint() < most_notice_memory) {
            rail->notices.push(key.rights != 0 ? make_key_chunk(key)
                                               : make_chunk(ChunkType::unkey, {}, key.name));
        } else if (rail != nullptr) {
            rail->link->end(make_error(std::errc::no_buffer_space, terms_.site,
                                       "the peer has not taken in the keys of this rail"),
                            false);
        }
    });
}

void Session::tick(Clock::time_point now) noexcept {
    heard_ |= rails_.listen();
    flow_.confirm_soon();
    striper_.tick();
    if (terms_.has_rails && !failure_) {
        rails_.tick();
        for (Rail& rail : rails_) {
            if (rail.has_fallen_silent() && (peer_left_ || rails_.has_responsive_rail(&rail))) {
                rail.link->end(
                    make_error(std::errc::host_unreachable, {Step::wait, rail.info.local, rail.info.peer},
                               "the peer has stopped answering on this rail",
                               "check its cables and switches"),
                    false);
            }
        }
    }
    advance(now);
}

void Session::advance(Clock::time_point now) noexcept {
    guarded([&] {
        heard_ |= rails_.listen();
        for (Rail& rail : rails_) {
            read(rail, now);
        }
        do {
            take_fences(now);
        } while (!fences_.empty() && !failure_);
        if (rails_.size() == 0 && (peer_left_ || !terms_.has_rails || now >= rejoin_by_)) {
            fail(*last_loss_, true);
        }
    });
    transmit(now, false);
}

void Session::read(Rail& rail, Clock::time_point now) {
    while (const std::optional<ByteView> chunk = failure_ ? std::nullopt : rail.link->front()) {
        if (const Violation violation = flow_.receive(rail, *chunk, *this, now)) {
            fail_for(violation);
        } else if (control_.footprint() > most_control_memory) {
            fail_for("more questions than it takes answers to");
        }
        rail.link->pop();
    }
}

// This end of a rail is destroyed before the peer is told so, and before anything is started again.
void Session::take_fences(Clock::time_point now) {
    const std::vector<RailId> fences = std::exchange(fences_, {});
    for (const RailId id : fences) {
        if (Rail* rail = rails_.find(id)) {
            rail->link->end(
                make_error(std::errc::connection_aborted, {Step::wait, rail->info.local, rail->info.peer},
                           "the peer has given this rail up"),
                false);
        } else {
            user_.on_unknown_rail_ended(id);
        }
    }
    retire_ended_rails(now);
    for (const RailId id : fences) {
        striper_.on_rail_fenced(id);
        queried_key_.reset();  // the peer may have answered before it lost that rail
    }
}

void Session::retire_ended_rails(Clock::time_point now) {
    striper_.collect(now);
    for (auto next = rails_.begin(); next != rails_.end() && !failure_;) {
        if (Rail& rail = *next++; rail.link->state() != RailLink::State::open) {
            retire(rail, now);
        }
    }
}

void Session::retire(Rail& rail, Clock::time_point now) {
    read(rail, now);
    const Error why = rail.link->failure();
    if (rail.link->state() == RailLink::State::misused) {
        fail(why);
        return;
    }
    if (!peer_left_) {
        last_loss_ = why;
    }
    peer_left_ |= rail.link->state() == RailLink::State::left_by_peer;
    if (flow_.has_oldest_on(rail.id)) {
        note_setback(chunk_setbacks_, flow_.confirmed(), now);
    }
    if (rail.moving != 0) {
        note_setback(piece_setbacks_, striper_.count_done(), now);
    }
    flow_.on_rail_lost(rail.id);
    striper_.on_rail_lost(rail.id);
    control_.push(make_chunk(ChunkType::rail_ended, {}, rail.id));
    probing_ &= rail.awaited_probe == 0;
    queried_key_.reset();
    user_.on_rail_down(rail, why);
    rails_.remove(rail.id);
    // A peer that is out of reach gets the whole time-out of the link above.
    if (rails_.size() == 0 && why == std::errc::connection_reset) {
        rejoin_by_ = now + terms_.time_to_rejoin;
    }
}

// Where only small packets pass, rails would join and fall silent for ever.
void Session::note_setback(Setbacks& setbacks, uint64_t work, Clock::time_point now) {
    if (setbacks.count == 0 || setbacks.work != work) {
        setbacks = {work, 0, now};
    }
    if (++setbacks.count >= most_setbacks && now - setbacks.since >= terms_.patience) {
        fail(make_error(std::errc::host_unreachable, terms_.site,
                        "one rail after another has failed with the same data on it",
                        "compare the MTUs of both ends and the switches"),
             true);
    }
}

Violation Session::on_chunk(const Chunk& chunk, Rail& rail) {
    switch (chunk.type) {
        case ChunkType::frame:
            return frames_.on_frame(chunk.body);
        case ChunkType::key:
            rail.keys[chunk.first_field()] = decode_rail_key(chunk);
            queried_key_.reset();
            return rail.keys.size() > most_keys ? "more than 65536 keys" : nullptr;
        case ChunkType::unkey:
            rail.keys.erase(chunk.first_field());
            return nullptr;
        case ChunkType::addresses:
            return user_.on_addresses(chunk.body);
        case ChunkType::rail_ended:
            fences_.push_back(chunk.first_field());
            return nullptr;
        case ChunkType::key_query:
            if (!user_.on_key_query(chunk.first_field())) {
                control_.push(make_chunk(ChunkType::key_gone, {}, chunk.first_field()));
            }
            return nullptr;
        case ChunkType::key_gone:
            if (const auto& work = striper_.keyless(); work && work->remote.key == chunk.first_field()) {
                fail(work->raw_key ? unknown_key_error(terms_.site) : memory_gone_error(terms_.site),
                     !work->raw_key);
            }
            queried_key_.reset();
            return nullptr;
        default:
            return lanes_ != nullptr ? lanes_->on_chunk(chunk) : "a lane on a connection that has none";
    }
}

void Session::transmit(Clock::time_point now, bool at_once) noexcept {
    guarded([&] {
        flow_.send_notices();
        move_memory(now);
        do {
            flow_.send_due(now);
        } while (flow_.has_room() && pull());
        for (Rail& rail : rails_) {
            if (std::exchange(rail.unpushed, false)) {
                rail.link->push(at_once);
            }
        }
        advance_probe();
        advance_check();
    });
    if (lanes_ != nullptr) {
        lanes_->on_progress(flow_.departed(), flow_.confirmed());
    }
}

bool Session::has_bulk_waiting() const {
    return frames_.has_chunk(true) || (lanes_ != nullptr && lanes_->has_chunk(true));
}

// Bulk chunks and one-sided transfers share what may be ahead of a small chunk.
size_t Session::bulk_room(bool rival_waits, size_t rivals) const {
    return lanes_ == nullptr
               ? SIZE_MAX
               : most_bulk_ahead -
                     std::min(most_bulk_ahead, std::max(rivals, rival_waits ? most_bulk_ahead / 2 : 0));
}

void Session::move_memory(Clock::time_point now) {
    const size_t room = bulk_room(has_bulk_waiting(), flow_.unconfirmed_bulk());
    if (const Result<> started = striper_.start_pieces(room, now); !started) {
        fail(started.error());
    } else if (const auto& work = striper_.keyless(); work && queried_key_ != work->remote.key) {
        control_.push(make_chunk(ChunkType::key_query, {}, work->remote.key));
        queried_key_ = work->remote.key;
    }
}

// Small chunks go first, but not so many that bulk data stops.
bool Session::pull() {
    if (!control_.empty()) {
        flow_.add(control_.pop());
        return true;
    }
    const bool bulk_may_go =
        has_bulk_waiting() && flow_.unconfirmed_bulk() + terms_.sizes.largest <=
                                  bulk_room(striper_.has_waiting(), striper_.most_moving());
    if ((!bulk_may_go || ++small_in_a_row_ <= most_small_in_a_row) && pull_from_sources(false)) {
        return true;
    }
    small_in_a_row_ = 0;
    return bulk_may_go && pull_from_sources(true);
}

bool Session::pull_from_sources(bool bulk) {
    bool& lanes_go_next = lanes_go_next_[bulk ? 1 : 0];
    const bool lanes_go =
        lanes_ != nullptr && lanes_->has_chunk(bulk) && (lanes_go_next || !frames_.has_chunk(bulk));
    ChunkSource& source = lanes_go ? static_cast<ChunkSource&>(*lanes_) : frames_;
    if (!source.has_chunk(bulk)) {
        return false;
    }
    flow_.add(source.take_chunk(bulk, flow_.next_number()));
    lanes_go_next = !lanes_go;
    return true;
}

bool Session::has_unsent_frames() {
    return frames_.has_waiting() || frames_.last_number() > flow_.departed() ||
           (frames_.last_number() > flow_.confirmed() &&
            std::ranges::any_of(rails_, [](Rail& rail) { return rail.link->has_unsent_chunks(); }));
}

// The link above takes the answer to mean that all it has posted is in the peer's memory. That needs no help
// from the peer's program: each rail that has unconfirmed chunks is probed.
void Session::advance_probe() {
    for (striper_.count_done(); striper_.probe_is_next(); striper_.count_done()) {
        if (!probing_) {
            if (!probe_covers_ && frames_.taken() >= frames_before_probes_.front()) {
                probe_covers_ = flow_.next_number() - 1;
            }
            if (!probe_covers_ || *probe_covers_ > flow_.departed() || rails_.size() == 0) {
                return;
            }
            for (Rail& rail : rails_) {
                const bool matters = rail.last_number > flow_.confirmed() || &rail == rails_.primary();
                rail.awaited_probe = matters ? rail.link->probe(false) : 0;
            }
            probing_ = true;
        }
        if (std::ranges::any_of(rails_,
                                [](const Rail& rail) { return !rail.link->answered(rail.awaited_probe); })) {
            return;
        }
        probing_ = false;
        probe_covers_.reset();
        frames_before_probes_.pop();
        striper_.answer_probe();
    }
}

void Session::advance_check() {
    const auto has_answered = [](const Rail& rail) {
        return rail.awaited_check != 0 && rail.link->answered(rail.awaited_check);
    };
    if (checking_ && std::ranges::any_of(rails_, has_answered)) {
        checks_.note_probe_answered();
        checking_ = false;
        check_news_ = true;
    }
    const bool begins = checks_.probe_due();
    if (begins) {
        checks_.note_probe_posted();
        checking_ = true;
    }
    for (Rail& rail : rails_) {
        if (begins || (checking_ && rail.awaited_check == 0)) {
            rail.awaited_check = rail.link->probe(false);
        }
    }
}

}  // namespace hawser::detail
