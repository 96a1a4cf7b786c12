#include "libhawser/link/link.hpp"

namespace hawser::detail {
namespace {

constexpr std::chrono::milliseconds idle_period{500};

}  // namespace

bool Link::write(const SmallRecord& record, bool matters) {
    const ByteView bytes = record.bytes();
    return outbox_.write(bytes.size(), [&](std::byte* to) { FieldWriter{to}.put(bytes); }, matters);
}

void Link::push() {
    outbox_.push();
    if (queue_.held() != nullptr && !flush_job_.scheduled()) {
        flush_job_.schedule();
    }
    check_posts(0);
}

void Link::send_control(const SmallRecord& record) noexcept {
    if (ended()) {
        return;
    }
    try {
        outbox_.add_control(record);
        pump();
    } catch (const std::bad_alloc&) {
        check_posts(ENOMEM);
    }
}

void Link::start_transfer(Transfer& transfer, const Transfer::Plan& plan) {
    transfers_.add(transfer, plan);
    if (ended()) {
        transfer.stop();
    }
    pump();
}

void Link::pump() {
    if (!came_up_ || ended() || reactor_->inherited()) {
        return;
    }
    const int error = post_error_ != 0 ? post_error_ : inbox_.replenish();
    if (error == 0) {
        queue_.post_held();
        SendQueue::Batch batch{queue_};
        post_probe(batch);
        if (closing_ != Closing::leaving) {
            outbox_.post_control(batch);
            outbox_.post_frames(batch, false);
            outbox_.post_update(batch);
            if (transfers_.waiting() && transfers_.post(batch, *regions_)) {
                progress_job_.schedule();
            }
        }
    }
    check_posts(error);
}

void Link::return_credits() {
    if (ended() || post_error_ != 0) {
        return;
    }
    check_posts(inbox_.replenish());
    if (window_.update_due() && window_.can_send_control()) {
        pump();
    }
}

// A post fails when the connection has just broken. The link ends a little later, so that its callers
// keep their footing, and so that what arrived before is still read.
void Link::check_posts(int error) {
    if (ended()) {
        return;
    }
    if (post_error_ == 0 && (error != 0 || queue_.error() != 0)) {
        post_error_ = error != 0 ? error : queue_.error();
        look_soon();
    }
    if ((memory_->receives.grown() || memory_->sends.grown()) && !shrink_timer_.is_set()) {
        shrink_timer_.set_after(idle_period);
    }
}

void Link::look_soon() {
    if (endpoint_) {
        endpoint_->queue_pair().collect_completions();
    }
    progress_job_.schedule();
}

void Link::progress() {
    if (post_error_ == ENOMEM) {
        end(call_error(post_error_, site(Step::send)), Goodbye::resources);
    } else if (post_error_ != 0) {
        lose(make_error(std::errc::connection_reset, site(Step::send), "the connection has broken"));
    }
    if (outbox_.backlogged() || outbox_.control_waiting() > 0 || transfers_.waiting()) {
        pump();
    }
    advance_closing();
    flush_job_.schedule();  // after the user, whose sends may carry the credits that are due
    user_.on_link_progress();
}

void Link::on_completion(const ibv_wc& completion) {
    progress_job_.schedule();
    if (completion.status != IBV_WC_SUCCESS) {
        on_failed_work(completion);
    } else if (completion.wr_id == Inbox::receive_id) {
        on_frame(completion.byte_len);
    } else {
        on_sent(completion.wr_id);
    }
}

void Link::on_frame(size_t size) {
    const Buffer buffer = inbox_.take_completed();
    const ByteView frame{buffer.data, std::min(size, settings_.buffer_size)};
    FrameHeader header;
    Violation violation = agreed_ ? vet_frame(frame, header) : "a frame before its turn";
    violation = violation != nullptr ? violation : window_.arrived(header);
    if (violation != nullptr) {
        break_for_violation(violation);
        return;
    }
    if (!came_up_) {
        come_up();
    }
    heard_ = true;
    ++frames_received_;
    outbox_.confirm(outbox_.data_frames_posted() - window_.unseen());

    const ByteView records = frame.subspan(frame_header_size);
    if (header.lane == Lane::farewell) {
        on_goodbye(static_cast<Goodbye>(first_record(records).number()));
        return;
    }
    violation = header.lane == Lane::data ? take_data(records) : take_control(records);
    if (violation != nullptr) {
        break_for_violation(violation);
    } else if (header.lane == Lane::data) {
        inbox_.keep(buffer, records);
    } else {
        inbox_.recycle(buffer);
    }
}

Violation Link::take_data(ByteView records) {
    if (!records.empty()) {
        received_lately_ = true;
        outbox_.end_burst();  // an answer is a lone send
    }
    while (!records.empty()) {
        const Record record = first_record(records);
        if (const Violation violation = record_order_.check(record)) {
            return violation;
        }
        if (record.type == RecordType::want) {
            want_ = decode_want(record);
        } else if (record.type == RecordType::wrote) {
            if (record.number() > landing_.size) {
                return "a direct write longer than its grant";
            }
            want_.reset();
            landing_ = {};
        }
        records = records.subspan(record.size());
    }
    return nullptr;
}

Violation Link::take_control(ByteView records) try {
    while (!records.empty()) {
        const Record record = first_record(records);
        if (record.type != RecordType::grant) {
            if (const Violation violation = user_.on_control_record(record)) {
                return violation;
            }
        } else if (const Grant answer = decode_grant(record); answer.serial == want_serial_) {
            grant_ = answer;
        }
        records = records.subspan(record.size());
    }
    return nullptr;
} catch (const std::bad_alloc&) {
    check_posts(ENOMEM);
    return nullptr;
}

void Link::on_sent(uint64_t id) {
    queue_.note_completed(id);
    for (Work work; queue_.retire(work);) {
        if (work.kind == Work::Kind::transfer) {
            transfers_.retire(work, true);
            heard_ |= work.number >= settings_.buffer_size;
        } else if (work.kind == Work::Kind::probe) {
            ++probes_answered_;
            outbox_.confirm(work.number);
            heard_ = true;
        } else {
            outbox_.retire(work);
            outbox_.confirm(traits_.completion_means_delivery ? work.number : 0);
        }
        heard_ |= traits_.completion_means_delivery;
    }
}

void Link::grant(ByteSpan into) {
    const Want want = *std::exchange(want_, std::nullopt);
    into = into.first(std::min<size_t>(into.size(), want.size));
    Grant answer{want.serial};
    if (Result<Pin> pin = regions_->pin(into, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)) {
        landing_ = std::move(*pin);
        answer = {want.serial, static_cast<uint32_t>(landing_.size), landing_.address, landing_.remote_key};
    }
    answer_want(answer);
}

void Link::decline() {
    if (want_) {
        answer_want({std::exchange(want_, std::nullopt)->serial});
    }
}

// A peer that kept asking and never took the answers would fill our memory with them.
void Link::answer_want(const Grant& answer) {
    if (outbox_.control_waiting() > 2 * most_control_waiting) {
        check_posts(ENOMEM);
    } else {
        send_control(SmallRecord{answer});
    }
}

bool Link::ask_to_write(uint32_t size) {
    if (!write(SmallRecord{Want{want_serial_ + 1, size}}, false)) {
        return false;
    }
    ++want_serial_;
    grant_.reset();
    return true;
}

// What has grown is freed in steps: the peer spends its credits, and only the first buffers are posted again.
void Link::shrink_if_idle() {
    if (std::exchange(sent_before_, outbox_.last_that_matters()) == outbox_.last_that_matters() &&
        memory_->lent == 0) {
        memory_->sends.trim();
    }
    if (!std::exchange(received_lately_, false) && inbox_.empty() && memory_->receives.grown()) {
        if (window_.size() == settings_.first_window()) {
            memory_->receives.trim();
        }
        if (memory_->receives.grown()) {
            window_.shrink();
        }
    }
    pump();
}

LinkStats Link::stats() const {
    return {outbox_.all_frames_posted(), frames_received_, transfers_.bytes_moved(),
            memory_ ? memory_->pinned_bytes() : 0, window_.size()};
}

}  // namespace hawser::detail
