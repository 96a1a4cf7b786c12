#include "libhawser/messages/message_channel.hpp"

namespace hawser::detail {
namespace {

constexpr size_t most_read_ahead = size_t{1} << 20;  // and the message that passes it
constexpr std::chrono::milliseconds message_lull{5};
constexpr int callbacks_in_a_turn = 1024;

}  // namespace

MessageChannel::MessageChannel(const std::shared_ptr<Reactor>& reactor, const LinkSettings& settings,
                               LinkKind kind)
    : Channel(reactor, kind, settings),
      callback_job_(
          *reactor, [this] { call_back(); }, Job::Kind::user),
      lull_timer_(*reactor, [this] { on_lull_timer(); }) {}

void MessageChannel::drop() noexcept {
    on_progress = {};
    on_message_.set({});
    on_disconnect_ = {};
    Channel::drop();
}

// Returns whether the record completed a message. Their order and sizes were checked on arrival.
bool MessageChannel::take_record(const Record& record) {
    switch (record.type) {
        case RecordType::message:
            ready_.push(copy_message(record.body));
            return true;
        case RecordType::begin:
            partial_ = make_message(record.number());
            filled_ = 0;
            return false;
        case RecordType::bytes:
            filled_ += FieldWriter{partial_.data() + filled_}.put(record.body).size();
            break;
        case RecordType::wrote:
            filled_ += record.number();
            break;
        default:
            partial_ = {};
            return false;
    }
    if (filled_ < partial_.size()) {
        return false;
    }
    ready_.push(std::move(partial_));
    return true;
}

// Reads until one more message is ready, or nothing is left to read.
bool MessageChannel::assemble() {
    link_.end_if_inherited();
    Inbox& inbox = link_.inbox();
    bool whole = false;
    try {
        while (!whole && !inbox.empty() && !out_of_memory_) {
            whole = take_record(inbox.front());
            inbox.pop();
        }
    } catch (const std::bad_alloc&) {
        out_of_memory_ = true;
        link_.end(Error{std::errc::not_enough_memory, Step::receive}, Goodbye::resources);
    }
    if (!whole && link_.peer_wants_to_write()) {
        link_.grant({partial_.data() + filled_, partial_.size() - filled_});
    }
    link_.return_credits();
    return whole;
}

bool MessageChannel::has_message() {
    return !ready_.empty() || assemble();
}

Message MessageChannel::take_message() {
    ++taken_;
    if (!ready_.empty() && ready_.footprint() >= most_read_ahead) {
        link_.look_soon();  // there may be room to read ahead again
    }
    return ready_.pop();
}

Error MessageChannel::end_error() const {
    if (out_of_memory_) {
        return Error{std::errc::not_enough_memory, Step::receive};
    }
    return link_.closed_cleanly() ? make_error(std::errc::no_message_available, link_.site(Step::receive),
                                               link_.failure().cause())
                                  : link_.failure(Step::receive);
}

Operation<Message> MessageChannel::receive(const Until& until) {
    return start_operation<Message>(link_.reactor(), Step::receive,
                                    [&](Promise<Message>& promise) -> Result<> {
                                        if (receives_.empty() && has_message()) {
                                            promise.complete(take_message());
                                            return {};
                                        }
                                        if (receives_.empty() && link_.ended()) {
                                            return end_error();
                                        }
                                        Receive& receive = receives_.spare(*this);
                                        receives_.push(receive, std::move(promise));
                                        receive.limit(until);
                                        return {};
                                    });
}

void MessageChannel::advance() {
    while (!receives_.empty() && (has_message() || link_.ended())) {
        receives_.finish(*receives_.front(), ready_.empty() ? Result<Message>{end_error()} : take_message());
    }
    if (on_progress) {
        on_progress();
    }
    if ((on_message_ && has_message()) || (on_disconnect_ && link_.ended())) {
        callback_job_.schedule();
    }
    if (link_.peer_wants_to_write() || partial_.data() != nullptr) {
        read_ahead();
    } else if (!link_.inbox().empty() && !lull_timer_.is_set() && !link_.ended()) {
        taken_before_lull_ = taken_;
        lull_timer_.set_after(message_lull);
    }
}

void MessageChannel::read_ahead() {
    while (ready_.footprint() < most_read_ahead && assemble()) {
    }
    if (on_message_ && !ready_.empty()) {
        callback_job_.schedule();
    }
}

void MessageChannel::on_lull_timer() {
    if (taken_ == taken_before_lull_) {
        read_ahead();
    } else {
        link_.look_soon();
    }
}

void MessageChannel::on_message(Callback<void(Message)> callback) {
    on_message_.set(std::move(callback));
    callback_job_.schedule();
}

void MessageChannel::on_disconnect(Callback<void(Result<>)> callback) {
    on_disconnect_ = std::move(callback);
    callback_job_.schedule();
}

void MessageChannel::call_back() {
    const std::shared_ptr<Channel> keep = shared_from_this();
    base::ScopeExit go_on_later{[this] { callback_job_.schedule(); }};
    for (int calls = 0; on_message_ && receives_.empty() && has_message(); ++calls) {
        if (calls == callbacks_in_a_turn) {
            return;
        }
        on_message_(take_message());
    }
    go_on_later.dismiss();
    if (on_disconnect_ && link_.ended() && !(on_message_ && has_message())) {
        std::exchange(on_disconnect_,
                      {})(link_.closed_cleanly() && !out_of_memory_ ? Result<>{} : end_error());
    }
}

}  // namespace hawser::detail
