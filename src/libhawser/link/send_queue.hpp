// Collects requests into batches for the carrier, and remembers those that hold something until they are
// done.
#pragma once

#include "libhawser/link/buffers.hpp"
#include "libhawser/loop/ring_buffer.hpp"

namespace hawser::detail {

struct Transfer;

struct PostedWork {
    enum class Kind : uint8_t { frame, transfer, probe, binding };

    Kind kind = Kind::frame;
    Buffer buffer{};
    Transfer* transfer = nullptr;
    uint64_t number = 0;  // of a transfer, its bytes; of a frame or probe, the data frames posted so far
    size_t requests = 1;  // that it stands for, ending with the one just added
    uint64_t id = 0;      // set by the queue
};

class SendQueue {
public:
    // Both must last until stop(). May throw bad_alloc.
    void start(CarrierConnection& carrier, BufferPool& send_buffers);
    void stop();  // all work now counts as done

    [[nodiscard]] size_t room() const { return static_cast<size_t>(send_queue_depth - (added_ - done_)); }
    [[nodiscard]] size_t largest_copy() const { return copies_frames_up_to_; }
    [[nodiscard]] bool has_unsent_frames() const {
        return carrier_ != nullptr && carrier_->has_unsent_frames();
    }
    [[nodiscard]] int error() const { return error_; }  // of a post that failed; later ones do nothing

    // The caller has checked room(), and calls submit() in the end.
    void add(const WorkRequest& request) {
        if (batched_ == largest_batch) [[unlikely]] {
            submit();
        }
        batch_[batched_++] = request;
        ++added_;
    }

    // Room for that many more in one batch, which the caller fills in and then counts with added().
    WorkRequest* reserve(size_t count) {
        if (batched_ + count > largest_batch) {
            submit();
        }
        return &batch_[batched_];
    }
    void added(size_t count) {
        batched_ += count;
        added_ += count;
    }

    // Either may follow add(): for work that retire() is to give back, or a frame that the carrier copies.
    void remember(PostedWork work) {
        work.id = added_ - 1;
        posted_.push(work);
    }
    void free_once_posted(const Buffer& buffer) { copied_[copied_count_++] = buffer; }

    void submit() {
        if (batched_ == 0) {
            return;
        }
        if (error_ == 0) {
            error_ = carrier_->post({batch_.data(), batched_});
        }
        batched_ = 0;
        while (copied_count_ != 0) {
            send_buffers_->give(copied_[--copied_count_]);
        }
    }

    // For a frame that the carrier copies, when no batch is being collected and no post has failed.
    int post_copy(Bytes frame) {
        ++added_;
        return error_ = carrier_->post_copy(frame);
    }

    void note_done(uint64_t count) { done_ = count; }

    // In the order of posting; call this until it gives nothing.
    std::optional<PostedWork> retire() {
        return posted_.empty() || posted_.front().id >= done_ ? std::nullopt : std::optional{posted_.pop()};
    }

private:
    CarrierConnection* carrier_ = nullptr;
    BufferPool* send_buffers_ = nullptr;
    size_t copies_frames_up_to_ = 0;
    uint64_t added_ = 0;
    uint64_t done_ = 0;
    int error_ = 0;
    size_t batched_ = 0;
    size_t copied_count_ = 0;
    RingBuffer<PostedWork> posted_;
    std::array<WorkRequest, largest_batch> batch_;
    std::array<Buffer, largest_batch> copied_;
};

}  // namespace hawser::detail
