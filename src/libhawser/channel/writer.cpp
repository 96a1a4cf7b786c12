#include "libhawser/channel/writer.hpp"

namespace hawser::detail {
namespace {

constexpr size_t largest_ask = RegionTable::most_temporary;
constexpr size_t copied_after_a_refusal = size_t{1} << 20;
constexpr size_t most_posted_bytes = size_t{16} << 20;
constexpr size_t smallest_lent_draft = 256;  // less is better merged with its neighbours

size_t size_of(std::span<const Bytes> pieces) {
    size_t size = 0;
    for (const Bytes& piece : pieces) {
        size += piece.size();
    }
    return size;
}

}  // namespace

Writer::Writer(Link& link, bool messages) : link_(link), messages_(messages), departures_(link) {
    owed_.reset(2);
}

size_t Writer::max_message() const {
    return std::min<size_t>(link_.settings().max_message, link_.peer().max_message);
}

Result<> Writer::admit(size_t size) const {
    link_.end_if_inherited();
    if (link_.ended()) {
        return link_.failure(Step::send);
    }
    if (refusing_) {
        return make_error(std::errc::broken_pipe, link_.site(Step::send), "this end has finished sending");
    }
    if (messages_ && size > max_message()) {
        return format_error(std::errc::message_size, link_.site(Step::send), "raise max_message at both ends",
                            "a message of %zu bytes is over the limit of %zu", size, max_message());
    }
    return {};
}

Result<> Writer::check_room() const {
    if (waiting_.size() >= link_.settings().max_waiting) {
        return format_error(std::errc::no_buffer_space, link_.site(Step::send),
                            "wait for earlier sends, or raise max_waiting",
                            "%zu sends are waiting for the peer already", waiting_.size());
    }
    return {};
}

// The quick way, for a send that fits one record and has nothing ahead of it.
bool Writer::write_whole(std::span<const Bytes> pieces, size_t size) {
    if (!idle() || size > link_.outbox().largest_body()) {
        return false;
    }
    if (size == 0 && !messages_) {
        return true;
    }
    const bool written = link_.outbox().write(record_header_size + size, [&](std::byte* to) {
        put_record_header(to, messages_ ? RecordType::message : RecordType::bytes, size);
        FieldWriter body{to + record_header_size};
        for (const Bytes& piece : pieces) {
            body.put(piece);
        }
    });
    link_.push();
    return written;
}

Writer::Send& Writer::enqueue(std::span<const Bytes> pieces, Promise<>& promise,
                              std::unique_ptr<DraftState> draft) {
    Send& send = waiting_.spare(*this);
    send.pieces.assign(pieces);
    send.draft = std::move(draft);
    send.number = sends_queued_++;
    send.begun = send.posted = false;
    waiting_.push(send, std::move(promise));
    return send;
}

Operation<> Writer::send(std::span<const Bytes> pieces, const Until& until,
                         std::unique_ptr<DraftState> draft) {
    return start_operation<void>(link_.reactor(), Step::send, [&](Promise<>& promise) -> Result<> {
        const size_t size = size_of(pieces);
        HAWSER_CHECK(admit(size));
        if (until.stop_token().stop_requested()) {
            return interruption_error(std::errc::operation_canceled, link_.site(Step::send));
        }
        if (!(draft && draft->lender) && write_whole(pieces, size)) {
            departures_.add(std::move(promise), until);
            return {};
        }
        HAWSER_CHECK(check_room());
        Send& send = enqueue(pieces, promise, std::move(draft));
        send.until = until;
        write_waiting();
        if (send.promise.pending()) {
            send.limit(until, size >= link_.settings().direct_threshold);
        }
        return {};
    });
}

Result<> Writer::post(Bytes message) noexcept {
    HAWSER_CHECK(admit(message.size()));
    HAWSER_CHECK(check_room());
    if (posted_bytes_ != 0 && posted_bytes_ + message.size() > most_posted_bytes) {
        return make_error(std::errc::no_buffer_space, link_.site(Step::send),
                          "16 MiB of posted messages are waiting for the peer already", "wait with flush()");
    }
    return post_past_limits(message);
}

Result<> Writer::post_past_limits(Bytes message) noexcept {
    return or_out_of_memory(Step::send, [&]() -> Result<> {
        HAWSER_CHECK(admit(message.size()));
        if (!write_whole({&message, 1}, message.size())) {
            auto copy = std::make_unique<DraftState>();
            copy->plain = copy_message(message);
            const Bytes kept = copy->plain.bytes();
            Promise<> nobody;
            enqueue({&kept, 1}, nobody, std::move(copy)).posted = true;
            posted_bytes_ += kept.size();
            write_waiting();
        }
        return {};
    });
}

Result<size_t> Writer::send_what_fits(Bytes data) {
    HAWSER_CHECK(admit(data.size()));
    size_t done = 0;
    while (done < data.size()) {
        const Bytes piece{data.data() + done, std::min(data.size() - done, link_.outbox().largest_body())};
        if (!write_whole({&piece, 1}, piece.size())) {
            break;
        }
        done += piece.size();
    }
    return done;
}

Result<std::unique_ptr<DraftState>> Writer::draft(size_t size) {
    HAWSER_CHECK(admit(size));
    auto made = std::make_unique<DraftState>();
    if (size >= smallest_lent_draft && size <= link_.outbox().largest_body() &&
        link_.regions()->keep_device_open()) {
        made->buffer = link_.outbox().lend();
    }
    if (made->buffer.data != nullptr) {
        made->lender = link_.memory();
        made->bytes = {made->buffer.data + DraftState::headers, size};
    } else {
        made->plain = make_message(size);
        made->bytes = {made->plain.data(), size};
    }
    return made;
}

Operation<> Writer::flush(const Until& until) {
    return start_operation<void>(link_.reactor(), Step::send, [&](Promise<>& promise) -> Result<> {
        Flush& flush = flushes_.spare(*this);
        flush.sends_before = sends_queued_;
        flush.frame.reset();
        flushes_.push(flush, std::move(promise));
        flush.limit(until);
        advance();
        return {};
    });
}

void Writer::finish_flushes() {
    if (flushes_.empty()) {
        return;
    }
    link_.pump();
    flushes_.for_each([this](Flush& flush) {
        const bool written = waiting_.empty() ? idle() : waiting_.front()->number >= flush.sends_before;
        if (written && !flush.frame) {
            flush.frame = link_.outbox().frames_opened();
        }
        if (link_.ended()) {
            const bool delivered = link_.closed_cleanly() && !lost_some_ && link_.outbox().delivered();
            flushes_.finish(flush, delivered ? Result<>{} : link_.failure(Step::send));
        } else if (flush.frame && *flush.frame <= link_.outbox().data_frames_posted()) {
            flushes_.finish(flush, Result<>{});
        }
    });
}

void Writer::end_stream() {
    end_owed_ |= !std::exchange(refusing_, true);
}

void Writer::advance() {
    link_.end_if_inherited();
    if (link_.ended()) {
        while (Send* send = waiting_.front()) {
            lost_some_ = true;
            fail(*send, link_.failure(Step::send));
        }
    } else if (!idle()) {
        write_waiting();
    }
    departures_.advance();
    finish_flushes();
}

void Writer::write_waiting() {
    while (write_owed() && !waiting_.empty()) {
        Send& send = *waiting_.front();
        const bool whole = send.pieces.left() == 0 && (send.begun || !messages_);
        if (whole) {
            link_.push();
            departures_.add(std::move(send.promise), send.until);
            finish(send, {});
        } else if (send.overdue() && direct_ != Direct::writing) {
            abandon(send, std::errc::timed_out);
        } else if (!write_some(send)) {
            break;
        }
    }
    if (end_owed_ && waiting_.empty() && owed_.empty()) {
        end_owed_ = !link_.write(SmallRecord{RecordType::end}, false);
    }
    link_.push();
}

// The peer waits for these, so they are never held back.
bool Writer::write_owed() {
    while (!owed_.empty()) {
        if (!link_.write(*owed_.front())) {
            return false;
        }
        owed_.pop();
        link_.pump();
    }
    return true;
}

bool Writer::write_some(Send& send) {
    if (messages_ && !send.begun) {
        return send.begun = begin_message(send);
    }
    if (direct_ != Direct::no) {
        return continue_direct(send);
    }
    const size_t piece = send.pieces.front().size();
    if (copy_first_ > 0 || piece < link_.settings().direct_threshold || !link_.may_write_directly()) {
        return copy_record(send, RecordType::bytes);
    }
    asked_ = std::min(piece, largest_ask);
    if (link_.ask_to_write(static_cast<uint32_t>(asked_))) {
        direct_ = Direct::asking;
        link_.pump();
    }
    return false;
}

bool Writer::begin_message(Send& send) {
    const size_t size = send.pieces.left();
    if (send.draft && send.draft->lender == link_.memory()) {
        put_record_header(send.draft->buffer.data + frame_header_size, RecordType::message, size);
        link_.outbox().take_back(send.draft->buffer, DraftState::headers + size);
        send.draft->lender.reset();
        send.pieces.consume(size);
        return true;
    }
    return size <= link_.outbox().largest_body()
               ? copy_record(send, RecordType::message)
               : link_.write(SmallRecord{RecordType::begin, static_cast<uint32_t>(size)});
}

bool Writer::copy_record(Send& send, RecordType type) {
    const size_t size = std::min(send.pieces.left(), link_.outbox().largest_body());
    const bool written = link_.outbox().write(record_header_size + size, [&](std::byte* to) {
        put_record_header(to, type, size);
        for (FieldWriter body{to + record_header_size}; body.size() < size;) {
            const size_t part = std::min(size - body.size(), send.pieces.front().size());
            body.put(send.pieces.front().first(part));
            send.pieces.consume(part);
        }
    });
    copy_first_ -= written ? std::min(copy_first_, size) : 0;
    return written;
}

bool Writer::continue_direct(Send& send) {
    if (direct_ == Direct::asking) {
        const std::optional<Grant> grant = link_.take_grant();
        if (!grant) {
            return false;
        }
        direct_ = Direct::writing;
        const ByteView part = send.pieces.front().first(std::min<size_t>(grant->size, asked_));
        link_.start_transfer(transfer_, {IBV_WR_RDMA_WRITE, as_source(part), {grant->address, grant->key}});
    }
    if (!transfer_.finished()) {
        return false;
    }
    copy_first_ = transfer_.done == 0 ? std::min(asked_, copied_after_a_refusal) : 0;
    end_direct(send);
    return true;
}

void Writer::end_direct(Send& send) {
    const size_t written = direct_ == Direct::writing ? transfer_.done : 0;
    transfer_.stop();
    send.pieces.consume(written);
    owed_.push(SmallRecord{RecordType::wrote, static_cast<uint32_t>(written)});
    direct_ = Direct::no;
}

void Writer::wind_up(Send& send) {
    if (&send == waiting_.front() && transfer_.busy()) {
        transfer_.stop();
    } else {
        interrupt(send, std::errc::timed_out);
    }
}

void Writer::interrupt(Send& send, std::errc why) {
    if (&send == waiting_.front() && transfer_.busy()) {
        link_.break_for_interruption(Step::send);
    }
    abandon(send, why);
    advance();
}

void Writer::abandon(Send& send, std::errc why) {
    if (&send == waiting_.front() && !link_.ended()) {
        if (direct_ != Direct::no) {
            end_direct(send);
        }
        if (send.pieces.left() == 0 && (send.begun || !messages_)) {
            finish(send, {});
            return;
        }
        if (send.begun) {
            owed_.push(SmallRecord{RecordType::abandon});
        }
    }
    fail(send, interruption_error(why, link_.site(Step::send)));
}

void Writer::fail(Send& send, const Error& why) {
    finish(send, with_transferred(why, messages_ ? 0 : send.pieces.done()));
}

void Writer::finish(Send& send, Result<> outcome) {
    posted_bytes_ -= send.posted ? send.pieces.done() + send.pieces.left() : 0;
    send.draft.reset();
    send.until = forever;
    waiting_.finish(send, std::move(outcome));
}

}  // namespace hawser::detail
