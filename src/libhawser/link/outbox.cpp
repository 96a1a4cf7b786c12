#include "libhawser/link/outbox.hpp"

namespace hawser::detail {
namespace {

constexpr Clock::duration shortest_burst_gap = std::chrono::microseconds{2};
constexpr Clock::duration longest_burst_gap = std::chrono::microseconds{100};

}  // namespace

void Outbox::start(LinkMemory& memory, size_t frame_size, unsigned most_buffers) {
    memory_ = &memory;
    frame_size_ = frame_size;
    most_buffers_ = std::max(most_buffers, memory.sends.count());
    frames_.reset(most_buffers_);
}

void Outbox::stop() {
    memory_ = nullptr;
    frames_.reset(0);
    control_.clear();
    control_sent_ = 0;
}

bool Outbox::has_free_buffer() {
    if (memory_ == nullptr) {
        return false;
    }
    BufferPool& pool = memory_->sends;
    if (pool.exhausted()) {
        pool.grow_to(std::min(2 * pool.count(), most_buffers_));
    }
    return !pool.exhausted();
}

bool Outbox::open_frame() {
    if (!has_free_buffer()) {
        return false;
    }
    frames_.push({memory_->sends.take(), frame_header_size});
    ++opened_;
    return true;
}

// One buffer always stays, or the sends ahead of a lent one could never go.
Buffer Outbox::lend() {
    if (!has_free_buffer() || memory_->lent + 1 >= memory_->sends.count()) {
        return {};
    }
    ++memory_->lent;
    return memory_->sends.take();
}

void Outbox::take_back(const Buffer& buffer, size_t size) {
    --memory_->lent;
    frames_.push({buffer, size});
    last_that_matters_ = ++opened_;
}

bool Outbox::offer_waiting() const {
    return std::any_of(control_.begin() + control_sent_, control_.end(), [](const SmallRecord& record) {
        return first_record(record.bytes()).type == RecordType::offer;
    });
}

void Outbox::post_slot(SendQueue::Batch& batch, Lane lane, const Buffer& slot, size_t size) {
    put_frame_header(slot.data, window_.next_header(lane));
    batch.add({}, IBV_WR_SEND, slot.piece(size), false).send_flags =
        queue_.fits_inline(size) ? IBV_SEND_INLINE : 0;
    ++control_frames_posted_;
}

// Here and for data, one place in the send queue is left for the farewell.
void Outbox::post_control(SendQueue::Batch& batch) {
    while (control_waiting() > 0 && window_.can_send_control() && queue_.room() > 1) {
        const Buffer slot = memory_->next_control_slot();
        size_t size = frame_header_size;
        for (; control_waiting() > 0; ++control_sent_) {
            const ByteView record = control_[control_sent_].bytes();
            if (size + record.size() > LinkMemory::control_frame_size) {
                break;
            }
            size += FieldWriter{slot.data + size}.put(record).size();
        }
        post_slot(batch, Lane::control, slot, size);
    }
    if (control_sent_ > control_waiting()) {
        control_.erase(control_.begin(), control_.begin() + std::exchange(control_sent_, 0));
    }
}

void Outbox::post_update(SendQueue::Batch& batch) {
    if (window_.update_due() && window_.can_send_control() && queue_.room() > 1) {
        post_slot(batch, Lane::control, memory_->next_control_slot(), frame_header_size);
    }
}

void Outbox::post_farewell(SendQueue::Batch& batch, Goodbye reason) {
    const Buffer slot = memory_->next_control_slot();
    const SmallRecord goodbye{RecordType::goodbye, static_cast<uint32_t>(reason)};
    const size_t size = FieldWriter{slot.data + frame_header_size}.put(goodbye.bytes()).size();
    post_slot(batch, Lane::farewell, slot, frame_header_size + size);
}

Work Outbox::seal(const Frame& frame) {
    put_frame_header(frame.buffer.data, window_.next_header(Lane::data, frame.size == frame_header_size));
    return {Work::Kind::frame, frame.buffer, nullptr, ++posted_};
}

// An inline frame's buffer is free as soon as its batch is posted, and nothing takes one before that.
void Outbox::post_frame(SendQueue::Batch& batch, const Frame& frame) {
    Work work = seal(frame);
    const bool copied = frame.size > frame_header_size && queue_.fits_inline(frame.size);
    if (copied) {
        memory_->sends.give(std::exchange(work.buffer, {}));
    }
    batch.add(work, IBV_WR_SEND, frame.buffer.piece(frame.size), !copied).send_flags =
        copied ? IBV_SEND_INLINE : 0;
}

void Outbox::post_frames(SendQueue::Batch& batch, bool keep_last) {
    if (frames_.empty()) {
        while (window_.fillers_due() > 0 && can_post_data() && !memory_->sends.exhausted() && open_frame()) {
            post_frame(batch, frames_.pop());
        }
    }
    while (frames_.size() > (keep_last ? 1 : 0) && can_post_data()) {
        post_frame(batch, frames_.pop());
    }
}

void Outbox::push() {
    if (frames_.empty() || !can_post_data()) {
        return;
    }
    const bool timed = std::exchange(bursting_, true);
    const Clock::time_point start = timed ? Clock::now() : Clock::time_point{};
    const Clock::duration burst_gap = std::clamp(post_time_, shortest_burst_gap, longest_burst_gap);
    const bool overflowed = queue_.held() != nullptr && queue_.held()->waiting();
    const bool in_burst = overflowed || (timed && start - last_push_ < burst_gap);
    const bool hold = in_burst && frames_.back().size <= frame_size_ / 2;
    {
        SendQueue::Batch batch{queue_};
        post_frames(batch, hold);
    }
    if (hold && can_post_data()) {
        const Frame frame = frames_.pop();
        queue_.hold(seal(frame), frame.buffer.piece(frame.size), frame_size_);
    }
    last_push_ = Clock::now();
    if (timed && !hold) {
        post_time_ = last_push_ - start;
    }
}

void Outbox::retire(const Work& work) {
    if (work.buffer.data != nullptr) {
        memory_->sends.give(work.buffer);
    }
}

}  // namespace hawser::detail
