#include "libhawser/mesh/peer.hpp"

#include <algorithm>

#include "libhawser/errors/errors.hpp"

namespace hawser::detail {
namespace {

// A confirmation waits this long for a message to ride on.
constexpr std::chrono::milliseconds confirmation_delay{1};
constexpr Clock::time_point no_time = Clock::time_point::max();

}  // namespace

MeshPeer::MeshPeer(NodeId node, const PeerTerms& terms, EventQueue& events, Dial dial)
    : node_(node),
      terms_(terms),
      events_(events),
      dial_(std::move(dial)),
      session_(node, node == terms.self, terms.bounds, events),
      jitter_(static_cast<uint32_t>(terms.incarnation) + node) {}

Result<> MeshPeer::status() const {
    if (up()) {
        return {};
    }
    return trouble_ ? *trouble_
                    : format_error(std::errc::not_connected, {Step::connect}, {},
                                   "node %u has not answered yet", node_);
}

Error MeshPeer::violation(const char* what) const {
    return format_error(std::errc::protocol_error, {Step::receive}, {}, "node %u sent %s", node_, what);
}

void MeshPeer::on_accepted(std::unique_ptr<Wire> wire, Clock::time_point now) {
    if (leaving_) {
        return;
    }
    if (candidates_.size() >= most_candidates) {
        candidates_.pop_front();
    }
    candidates_.push_back({std::move(wire), now + connect_time()});
}

void MeshPeer::on_given(const QueuedEvent& entry) {
    if (entry.event.kind == MeshEvent::Kind::up || entry.event.kind == MeshEvent::Kind::down) {
        --unread_changes_;
    } else {
        session_.on_given(entry);
    }
}

Clock::time_point MeshPeer::advance(Clock::time_point now) noexcept {
    if (node_ == terms_.self) {
        return no_time;
    }
    try {
        read_link();
        review_candidates(now);
        dial_if_due(now);
    } catch (const std::bad_alloc&) {
        lose(Error{std::errc::not_enough_memory, Step::receive});
        back_off(now);
    }
    report();
    transmit();
    confirm_if_due(now);

    Clock::time_point next = wire_ || leaving_ || dial_at_ <= now ? confirm_at_ : dial_at_;
    for (const Candidate& candidate : candidates_) {
        next = std::min(next, candidate.deadline);
    }
    return next;
}

// A link that the node has made to this end may yet be adopted, so it also holds the dial back.
void MeshPeer::dial_if_due(Clock::time_point now) {
    if (wire_ || leaving_ || now < dial_at_ || !candidates_.empty()) {
        return;
    }
    const Clock::time_point deadline = now + connect_time();
    Result<std::unique_ptr<Wire>> wire = dial_(deadline);
    if (!wire) {
        trouble_ = wire.error();
        back_off(now);
    } else if (*wire) {
        dial_at_ = now + terms_.redial_interval;
        candidates_.push_back({std::move(*wire), deadline, true});
    }
}

// The jitter keeps nodes that lost their links together from dialling together.
void MeshPeer::back_off(Clock::time_point now) {
    const Clock::duration longest = terms_.redial_interval * (1U << failed_dials_);
    dial_at_ = now + longest / 2 + longest / 2048 * (jitter_() % 1024);
    failed_dials_ = std::min(failed_dials_ + 1, most_doublings);
}

void MeshPeer::greet(Wire& wire) const {
    wire.write(encode_hello({terms_.incarnation, theirs_.incarnation, session_.era(), links_,
                             static_cast<uint32_t>(terms_.bounds.queue_size),
                             static_cast<uint32_t>(terms_.bounds.max_message)}));
}

void MeshPeer::review_candidates(Clock::time_point now) {
    for (auto next = candidates_.begin(); next != candidates_.end();) {
        const auto candidate = next++;
        Wire& wire = *candidate->wire;
        const bool usable = wire.came_up() && !wire.failure();
        if (usable && !leads() && !std::exchange(candidate->greeted, true)) {
            greet(wire);
        }
        if (const std::optional<Message> first = usable && !session_.swamped() ? wire.read() : std::nullopt) {
            const std::optional<MeshHello> hello = decode_hello(first->bytes());
            if (hello && !is_duplicate(*hello)) {
                adopt(std::move(candidate->wire), *hello);
                return;
            }
            drop_candidate(candidate, violation("no hello"), now);
            continue;
        }
        if (now >= candidate->deadline) {
            wire.time_out();
        }
        if (const std::optional<Error> why = wire.failure()) {
            drop_candidate(candidate, *why, now);
        }
    }
}

void MeshPeer::drop_candidate(std::list<Candidate>::iterator candidate, const Error& why,
                              Clock::time_point now) {
    if (candidate->dialled) {
        back_off(now);
    }
    if (why == std::errc::timed_out && why.step() > Step::resolve_address) {
        slow_dials_ = std::min(slow_dials_ + 1, most_doublings);
    }
    if (!wire_ && candidate->wire->came_up() && why == std::errc::connection_reset) {
        trouble_ = format_error(
            std::errc::connection_reset, {Step::handshake, why.local_address(), why.peer_address()},
            "if this lasts, give both the same list of nodes", "node %u dropped a new link", node_);
    } else if (!wire_) {
        trouble_ = why;
    }
    candidates_.erase(candidate);
}

// The follower said this hello before it had the answer on the link that is in use.
bool MeshPeer::is_duplicate(const MeshHello& hello) const {
    return leads() && wire_ && hello.incarnation == theirs_.incarnation && hello.links <= theirs_.links;
}

void MeshPeer::adopt(std::unique_ptr<Wire> wire, const MeshHello& hello) {
    candidates_.clear();
    if (wire_) {
        lose(format_error(std::errc::connection_reset, {Step::wait}, {}, "node %u has replaced the link",
                          node_));
    }
    // An end also starts afresh if the other has meanwhile been linked to another run of this node.
    const bool forgotten = leads() ? hello.known != terms_.incarnation && hello.links > their_links_at_era_
                                   : hello.era != theirs_.era;
    if (hello.incarnation != theirs_.incarnation || forgotten) {
        restart_unreported_ = theirs_.incarnation != 0;
        their_links_at_era_ = hello.links;
        session_.start_era(format_error(std::errc::connection_reset, {Step::send}, {},
                                        "node %u restarted before it confirmed this message", node_));
    }
    theirs_ = hello;
    ++links_;
    failed_dials_ = slow_dials_ = 0;
    wire_ = std::move(wire);
    session_.start_link({hello.queue_size, hello.max_message});
    if (leads()) {
        greet(*wire_);
    }
    report();
    read_link();
}

void MeshPeer::read_link() {
    while (wire_ && !session_.swamped()) {
        std::optional<Message> message = wire_->read();
        if (!message) {
            break;
        }
        if (const char* fault = session_.on_message(std::move(*message))) {
            lose(violation(fault));
        }
    }
    if (const std::optional<Error> why = wire_ ? wire_->failure() : std::nullopt) {
        lose(*why);
    }
}

void MeshPeer::transmit() noexcept {
    while (wire_ && !leaving_ && wire_->has_room()) {
        const std::optional<Bytes> message = session_.next_message();
        if (!message) {
            break;
        }
        wire_->write(*message);
    }
}

// Nothing is waited for at a node that is down.
bool MeshPeer::has_departed(uint64_t message) const {
    return !wire_ || (message < session_.first_unwritten() &&
                      (message != session_.last_written() || wire_->has_room()));
}

bool MeshPeer::take_back(uint64_t message) {
    if (message == session_.last_written() && session_.last_was_new() && wire_ && wire_->take_back()) {
        session_.unwrite_last();
    }
    return session_.withdraw(message);
}

void MeshPeer::confirm_if_due(Clock::time_point now) {
    if (!wire_ || leaving_ || !session_.owes_confirmation() || !wire_->has_room()) {
        confirm_at_ = no_time;
    } else if (now >= confirm_at_ || session_.owes_much()) {
        wire_->write(session_.confirmation());
        confirm_at_ = no_time;
    } else {
        confirm_at_ = std::min(confirm_at_, now + confirmation_delay);
    }
}

void MeshPeer::lose(const Error& why) noexcept {
    wire_.reset();
    trouble_ = why;
    report();
}

// Past the limit, down/up pairs are dropped; the last event always gives the current state.
void MeshPeer::report() noexcept {
    try {
        while (!leaving_ && unread_changes_ < most_unread_changes &&
               (reported_up_ ? !wire_ || restart_unreported_ : wire_ != nullptr)) {
            events_.push_back({{.kind = MeshEvent::Kind::up, .node = node_}});
            MeshEvent& event = events_.back().event;
            if (reported_up_) {
                event.kind = MeshEvent::Kind::down;
                event.error = trouble_;
            } else {
                event.restarted = std::exchange(restart_unreported_, false);
            }
            reported_up_ = !reported_up_;
            ++unread_changes_;
        }
    } catch (const std::bad_alloc&) {
        return;  // until the next advance()
    }
}

void MeshPeer::leave() noexcept {
    candidates_.clear();
    if (!std::exchange(leaving_, true) && wire_) {
        if (session_.owes_confirmation()) {
            wire_->write(session_.confirmation());
        }
        wire_->close();
    }
}

void MeshPeer::abandon(const Error& why) noexcept {
    leaving_ = true;
    candidates_.clear();
    lose(why);
    session_.hand_back_all(why);
}

}  // namespace hawser::detail
