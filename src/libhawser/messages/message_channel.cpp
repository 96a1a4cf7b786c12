#include "libhawser/messages/message_channel.hpp"

namespace hawser::detail {
namespace {

constexpr std::chrono::milliseconds message_lull{5};
constexpr size_t least_in_place = 2048;  // a shorter message costs less to copy than to keep in its buffer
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
    if (on_message_.is_running()) {
        dropped_in_callback_ = shared_from_this();
    }
    has_more_to_call_with_ = true;
    on_progress = {};
    sizes_to_copy_ = 0;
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

Error MessageChannel::end_error() const {
    if (out_of_memory_) {
        return Error{std::errc::not_enough_memory, Step::receive};
    }
    return link_.closed_cleanly() ? make_error(std::errc::no_message_available, link_.site(Step::receive),
                                               link_.failure().cause())
                                  : link_.failure(Step::receive);
}

[[gnu::flatten]] Operation<Message> MessageChannel::receive(const Until& until) {
    if (!ready_.empty() || has_input() || link_.ended() || link_.reactor().inherited() ||
        !receives_.can_start_at_once()) {
        return receive_slowly(until);
    }
    return receives_.start(until);
}

Operation<Message> MessageChannel::receive_slowly(const Until& until) {
    return start_operation<Message>(link_.reactor(), Step::receive,
                                    [&](Promise<Message>& promise) -> Result<> {
                                        link_.end_if_inherited();
                                        if (receives_.empty() && has_message()) {
                                            promise.complete(take_message());
                                            if (on_disconnect_ && link_.ended()) {
                                                call_back_soon();
                                            }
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

// A message that is waited for is copied as it arrives, if its memory is at hand.
[[gnu::flatten]] void MessageChannel::on_lone_record(ByteView body) {
    const bool wanted =
        !receives_.empty() || (body.size() < sizes_to_copy_ && !link_.reactor().in_user_job());
    MessageBlock* block =
        wanted && ready_.empty() && !link_.has_record() ? take_shelved_block(body.size()) : nullptr;
    if (block == nullptr) [[unlikely]] {
        link_.keep_arrival(body);
        return;
    }
    std::memcpy(block->data(), body.data(), body.size());
    if (receives_.empty()) {
        ready_.push(block);
        callback_job_.schedule();
    } else {
        ++taken_;
        receives_.finish(*receives_.front(), BlockAsMessage{block});
    }
    link_.free_arrival();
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
    call_back_soon();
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
        call_back_soon();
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
        call_back_soon();
    }
}

void MessageChannel::on_lull_timer() {
    if (taken_ == taken_before_lull_) {
        read_ahead();
    } else {
        link_.look_soon();
    }
}

// In these three, the old callback may own the link.
void MessageChannel::on_message(Callback<void(Message)> callback) {
    const std::shared_ptr<Channel> keep = shared_from_this();
    in_place_.set({});
    on_message_.set(std::move(callback));
    note_new_callback();
}

void MessageChannel::on_message_in_place(Callback<void(Bytes)> callback) {
    const std::shared_ptr<Channel> keep = shared_from_this();
    on_message_.set({});
    if (callback) {
        on_message_.set([this](const Message& copy) { in_place_(copy.bytes()); });
    }
    in_place_.set(std::move(callback));
    note_new_callback();
}

void MessageChannel::on_disconnect(Callback<void(Result<>)> callback) {
    const std::shared_ptr<Channel> keep = shared_from_this();
    on_disconnect_ = std::move(callback);
    call_back_soon();
}

void MessageChannel::pause(bool paused) {
    paused_ = paused;
    note_new_callback();
}

void MessageChannel::note_new_callback() {
    sizes_to_copy_ = !has_callback() ? 0 : in_place_ ? least_in_place : SIZE_MAX;
    has_more_to_call_with_ = true;
    link_.look_soon();
}

bool MessageChannel::next_is_in_place() const {
    return in_place_ && ready_.empty() && link_.has_record() &&
           link_.next_record().type == RecordType::message &&
           link_.next_record().body.size() >= least_in_place;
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

void MessageChannel::call_back_soon() {
    has_more_to_call_with_ = true;
    callback_job_.schedule();
}

inline void MessageChannel::call_back() {
    if (has_more_to_call_with_ || ready_.empty() || !receives_.empty()) [[unlikely]] {
        call_back_with_all();
        return;
    }
    const base::ScopeExit afterwards{[this] {
        if (dropped_in_callback_) [[unlikely]] {
            const std::shared_ptr<Channel> last = std::move(dropped_in_callback_);
        }
    }};
    ++taken_;
    on_message_.call_with([this] { return ready_.pop(); });
}

[[gnu::noinline]] void MessageChannel::call_back_with_all() {
    const std::shared_ptr<Channel> keep = shared_from_this();
    const base::ScopeExit let_go{[this] { dropped_in_callback_.reset(); }};
    has_more_to_call_with_ = false;
    base::ScopeExit go_on_later{[this] { call_back_soon(); }};
    for (int calls = 0; has_callback() && receives_.empty() && has_message_to_call_with(); ++calls) {
        if (calls != 0 && (calls == calls_before_other_links || !link_.reactor().may_call_back())) {
            return;
        }
        if (ready_.empty()) {
            call_in_place();
        } else {
            on_message_(take_message());
        }
    }
    go_on_later.dismiss();
    if (link_.ended() && on_disconnect_ && !(on_message_ && has_message())) {
        std::exchange(on_disconnect_,
                      {})(link_.closed_cleanly() && !out_of_memory_ ? Result<>{} : end_error());
    }
}

}  // namespace hawser::detail
