#include "libhawser/session/session.hpp"

#include <algorithm>

#include "libhawser/access.hpp"
#include "libhawser/channel/message_memory.hpp"
#include "libhawser/errors/errors.hpp"

namespace hawser::detail {
namespace {

constexpr uint64_t cost_of_an_entry = 256;

uint64_t cost_of(const QueuedEvent& entry) {
    return entry.event.message.size() + cost_of_an_entry;
}

Message without_trailer(Message message) {
    Access::state(message)->size -= Trailer::size;
    return message;
}

}  // namespace

void Session::accept(Bytes message) {
    Message copy = without_trailer(make_message(message.size() + Trailer::size));
    FieldWriter{copy.data()}.put(message);
    EventQueue& queue = is_self_ ? events_ : fresh_;
    queue.push_back({{.node = node_, .message = std::move(copy)}, is_self_ ? era_ : accepted_});
    (is_self_ ? unread_ : queued_) += cost_of(queue.back());
    ++accepted_;
}

uint64_t Session::settled() const {
    for (const EventQueue* queue : {&in_flight_, &to_replay_, &fresh_}) {
        if (!queue->empty()) {
            return queue->front().mark;
        }
    }
    return is_self_ ? confirmed_ : accepted_;
}

uint64_t Session::first_unwritten() const {
    const EventQueue& next = to_replay_.empty() ? fresh_ : to_replay_;
    return next.empty() ? accepted_ : next.front().mark;
}

// Its trailer held a confirmation, which must be sent again.
void Session::unwrite_last() {
    flying_ -= cost_of(in_flight_.back());
    fresh_.splice(fresh_.begin(), in_flight_, std::prev(in_flight_.end()));
    last_was_new_ = false;
    told_ = 0;
}

bool Session::withdraw(uint64_t message) {
    const auto found = std::find_if(fresh_.begin(), fresh_.end(),
                                    [&](const QueuedEvent& entry) { return entry.mark == message; });
    if (found == fresh_.end()) {
        return false;
    }
    queued_ -= cost_of(*found);
    fresh_.erase(found);
    return true;
}

void Session::on_given(const QueuedEvent& entry) {
    unread_ -= cost_of(entry);
    if (entry.event.kind == MeshEvent::Kind::unconfirmed) {
        ++taken_back_;
    } else if (entry.mark == era_) {
        ++given_;
        given_untold_ += cost_of(entry);
    }
}

bool Session::swamped() const {
    return unread_ >= 4 * (cost_of_an_entry + bounds_.queue_size + bounds_.max_message);
}

void Session::hand_back(EventQueue& from, const Error& why) {
    QueuedEvent& entry = from.front();
    entry.event.kind = MeshEvent::Kind::unconfirmed;
    entry.event.error = why;
    queued_ -= cost_of(entry);
    unread_ += cost_of(entry);
    ++handed_back_;
    events_.splice(events_.end(), from, from.begin());
}

void Session::start_era(const Error& why) {
    to_replay_.splice(to_replay_.begin(), in_flight_);
    while (!to_replay_.empty()) {
        hand_back(to_replay_, why);
    }
    ++era_;
    peer_confirmed_ = received_ = given_ = confirmed_ = told_ = 0;
}

void Session::hand_back_all(const Error& why) {
    start_era(why);
    while (!fresh_.empty()) {
        hand_back(fresh_, why);
    }
}

void Session::start_link(const SessionLimits& peers) {
    window_ = std::min(bounds_.queue_size, peers.queue_size);
    peers_max_message_ = peers.max_message;
    to_replay_.splice(to_replay_.begin(), in_flight_);
    flying_ = told_ = 0;
}

void Session::write_trailer(uint64_t number, std::byte* to) {
    encode_trailer({number, confirmed_}, to);
    told_ = confirmed_;
    given_untold_ = 0;
}

std::optional<Bytes> Session::next_message() {
    while (!fresh_.empty() && fresh_.front().event.message.size() > peers_max_message_) {
        hand_back(fresh_, format_error(std::errc::message_size, {Step::send}, "raise its max_message",
                                       "node %u takes no message over %zu bytes", node_, peers_max_message_));
    }
    EventQueue& from = to_replay_.empty() ? fresh_ : to_replay_;
    if (from.empty() || flying_ >= window_) {
        return std::nullopt;
    }
    last_was_new_ = &from == &fresh_;
    in_flight_.splice(in_flight_.end(), from, from.begin());
    flying_ += cost_of(in_flight_.back());
    const Message& message = in_flight_.back().event.message;
    write_trailer(peer_confirmed_ + in_flight_.size(), message.data() + message.size());
    return Bytes{message.data(), message.size() + Trailer::size};
}

Bytes Session::confirmation() {
    write_trailer(0, lone_trailer_.data());
    return lone_trailer_;
}

const char* Session::on_message(Message message) {
    const std::optional<Trailer> trailer = decode_trailer(message.bytes());
    if (!trailer || message.size() - Trailer::size > bounds_.max_message) {
        return "a malformed message";
    }
    if (trailer->confirmed < peer_confirmed_ ||
        trailer->confirmed - peer_confirmed_ > in_flight_.size() + to_replay_.size()) {
        return "a confirmation of what it was not sent";
    }
    if (trailer->number > received_ + 1) {
        return "a message out of turn";
    }
    for (; peer_confirmed_ < trailer->confirmed; ++peer_confirmed_) {
        EventQueue& from = in_flight_.empty() ? to_replay_ : in_flight_;
        flying_ -= in_flight_.empty() ? 0 : cost_of(from.front());
        queued_ -= cost_of(from.front());
        from.pop_front();
    }
    if (trailer->number == received_ + 1) {  // a lower one is a replay of what had arrived
        events_.push_back({{.node = node_, .message = without_trailer(std::move(message))}, era_});
        unread_ += cost_of(events_.back());
        ++received_;
    }
    return nullptr;
}

}  // namespace hawser::detail
