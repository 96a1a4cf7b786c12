// Packs records into frames, and posts frames as credits allow.
#pragma once

#include "libhawser/link/send_queue.hpp"
#include "libhawser/link/window.hpp"

namespace hawser::detail {

class Outbox {
public:
    Outbox(Window& window, SendQueue& queue) : window_(window), queue_(queue) {}

    void start(LinkMemory& memory, size_t frame_size, unsigned most_buffers);
    void stop();

    [[nodiscard]] size_t largest_body() const { return frame_size_ - frame_header_size - record_header_size; }

    // Calls fill(where) for a record of `size` bytes; false if every buffer is in use. A link is
    // `delivered` when the peer has every record that matters.
    template <class Fill>
    bool write(size_t size, Fill&& fill, bool matters = true) {
        HeldFrame* held = frames_.empty() ? queue_.held() : nullptr;
        if (held == nullptr || !held->append(size, fill)) {
            if ((frames_.empty() || size > frame_size_ - frames_.back().size) && !open_frame()) {
                return false;
            }
            Frame& frame = frames_.back();
            fill(frame.buffer.data + frame.size);
            frame.size += size;
        }
        last_that_matters_ = matters ? opened_ : last_that_matters_;
        return true;
    }

    // A buffer for the program to fill, if one can be spared, and its return with `size` bytes of frame.
    [[nodiscard]] Buffer lend();
    void take_back(const Buffer& buffer, size_t size);

    void add_control(const SmallRecord& record) { control_.push_back(record); }
    [[nodiscard]] size_t control_waiting() const { return control_.size() - control_sent_; }
    [[nodiscard]] bool offer_waiting() const;

    // Posting, in the order of a pump.
    void post_control(SendQueue::Batch& batch);
    void post_frames(SendQueue::Batch& batch, bool keep_last);
    void post_update(SendQueue::Batch& batch);
    void post_farewell(SendQueue::Batch& batch, Goodbye reason);

    // For a send by the program: posts a lone frame at once, and holds one open during a burst.
    void push();
    void end_burst() { bursting_ = false; }

    void retire(const Work& work);
    void confirm(uint64_t frames) { confirmed_ = std::max(confirmed_, frames); }

    [[nodiscard]] bool backlogged() const { return !frames_.empty(); }
    [[nodiscard]] bool delivered() const { return confirmed_ >= last_that_matters_; }
    [[nodiscard]] uint64_t last_that_matters() const { return last_that_matters_; }
    [[nodiscard]] uint64_t frames_opened() const { return opened_; }
    [[nodiscard]] uint64_t data_frames_posted() const { return posted_; }
    [[nodiscard]] uint64_t all_frames_posted() const { return posted_ + control_frames_posted_; }

private:
    struct Frame {
        Buffer buffer;
        size_t size = 0;
    };

    bool has_free_buffer();
    bool open_frame();
    [[nodiscard]] bool can_post_data() const { return window_.data_credits() > 0 && queue_.room() > 1; }
    Work seal(const Frame& frame);
    void post_frame(SendQueue::Batch& batch, const Frame& frame);
    void post_slot(SendQueue::Batch& batch, Lane lane, const Buffer& slot, size_t size);

    Window& window_;
    SendQueue& queue_;
    LinkMemory* memory_ = nullptr;
    size_t frame_size_ = min_buffer_size;
    unsigned most_buffers_ = 0;

    Fifo<Frame> frames_;  // waiting for credits; the last one takes more records
    std::vector<SmallRecord> control_;
    size_t control_sent_ = 0;

    // Counts of data frames.
    uint64_t opened_ = 0;
    uint64_t posted_ = 0;
    uint64_t confirmed_ = 0;
    uint64_t last_that_matters_ = 0;
    uint64_t control_frames_posted_ = 0;

    // A burst is sends that come faster than they could be posted one by one.
    bool bursting_ = false;
    Clock::time_point last_push_;
    Clock::duration post_time_{};
};

}  // namespace hawser::detail
