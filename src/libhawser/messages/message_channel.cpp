#include "libhawser/messages/message_channel.hpp"

namespace hawser::detail {
namespace {

constexpr size_t most_read_ahead = size_t{1} << 20;  // and the message that passes it
constexpr std::chrono::milliseconds message_lull{5};
constexpr int calls_before_other_links = 16;

}  // namespace

MessageChannel::MessageChannel(const std::shared_ptr<Reactor>& reactor, const LinkSettings& settings,
                               LinkKind kind)
    : Channel(reactor, kind, settings),
      receives_(*reactor, Step::receive,
                [this](auto& receive, std::errc why) {
                    receives_.finish(receive, interruption_error(why, link_.site(Step::receive)));
                }),
      callback_job_(
          *reactor, [this] { call_back(); }, Job::Kind::user),
      lull_timer_(*reactor, [this] { on_lull_timer(); }) {}

void MessageChannel::drop() noexcept {
    on_progress = {};
    on_message_.set({});
    in_place_.set({});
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
    bool whole = false;
    try {
        while (!whole && link_.has_record() && !out_of_memory_) {
            whole = take_record(link_.next_record());
            link_.pop_record();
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
                                        link_.end_if_inherited();
                                        if (receives_.empty() && has_message()) {
                                            promise.complete(take_message());
                                        } else if (receives_.empty() && link_.ended()) {
                                            return end_error();
                                        } else {
                                            receives_.push(promise, until);
                                        }
                                        return {};
                                    });
}

void MessageChannel::serve_receives() {
    while (!receives_.empty() && has_message()) {
        receives_.finish(*receives_.front(), take_message());
    }
}

// While a callback blocks, the next can't be made, and advance() must see to reading ahead.
bool MessageChannel::on_plain_data() {
    if (!receives_.empty()) {
        serve_receives();
        return !link_.has_record();
    }
    if (!has_callback() || link_.reactor().in_user_job()) {
        return false;
    }
    callback_job_.schedule();
    return true;
}

void MessageChannel::advance() {
    serve_receives();
    if (link_.ended() && !receives_.empty()) {
        receives_.finish_all(end_error());
    }
    if (on_progress) {
        on_progress();
    }
    if ((has_callback() && has_message_to_call_with()) || (on_disconnect_ && link_.ended())) {
        callback_job_.schedule();
    }
    if (link_.peer_wants_to_write() || partial_.data() != nullptr) {
        read_ahead();
    } else if (link_.has_record() && !lull_timer_.is_set() && !link_.ended()) {
        taken_before_lull_ = taken_;
        lull_timer_.set_after(message_lull);
    }
}

void MessageChannel::read_ahead() {
    while (ready_.footprint() < most_read_ahead && assemble()) {
    }
    if (has_callback() && !ready_.empty()) {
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
    in_place_.set({});
    on_message_.set(std::move(callback));
    link_.look_soon();
}

void MessageChannel::on_message_in_place(Callback<void(Bytes)> callback) {
    on_message_.set({});
    in_place_.set(std::move(callback));
    link_.look_soon();
}

void MessageChannel::on_disconnect(Callback<void(Result<>)> callback) {
    on_disconnect_ = std::move(callback);
    callback_job_.schedule();
}

bool MessageChannel::next_is_in_place() const {
    return in_place_ && ready_.empty() && link_.has_record() &&
           link_.next_record().type == RecordType::message;
}

void MessageChannel::call_in_place() {
    const ByteView bytes = link_.next_record().body;
    ++taken_;
    link_.hold_record();
    link_.pop_record();
    const base::ScopeExit afterwards{[this] {
        link_.release_record();
        link_.return_credits();
    }};
    in_place_(Bytes{bytes});
}

void MessageChannel::call_back() {
    const std::shared_ptr<Channel> keep = shared_from_this();
    base::ScopeExit go_on_later{[this] { callback_job_.schedule(); }};
    for (int calls = 0; has_callback() && receives_.empty() && has_message_to_call_with(); ++calls) {
        if (calls != 0 && (calls == calls_before_other_links || !link_.reactor().may_call_back())) {
            return;
        }
        if (on_message_) {
            on_message_(take_message());
        } else if (ready_.empty()) {
            call_in_place();
        } else {
            in_place_(take_message().bytes());
        }
    }
    go_on_later.dismiss();
    if (link_.ended() && on_disconnect_ && !(has_callback() && has_message())) {
        std::exchange(on_disconnect_,
                      {})(link_.closed_cleanly() && !out_of_memory_ ? Result<>{} : end_error());
    }
}

}  // namespace hawser::detail
