#include "libhawser/link/send_queue.hpp"

namespace hawser::detail {
namespace {

// Well under the depth, so that a full queue always has a completion on its way.
constexpr unsigned most_unsignalled = 16;

}  // namespace

ibv_send_wr& SendQueue::Batch::add(Work work, ibv_wr_opcode opcode, const ibv_sge& piece,
                                   bool wants_completion) {
    if (count_ == capacity) {
        submit();
    }
    work.reads = opcode == IBV_WR_RDMA_READ;
    pieces_[count_] = piece;
    ibv_send_wr& request = requests_[count_];
    request = {.wr_id = queue_.record(work), .sg_list = &pieces_[count_], .num_sge = 1, .opcode = opcode};
    if (count_ > 0) {
        requests_[count_ - 1].next = &request;
    }
    if (work.reads) {
        last_read_ = &request;
    }
    ++count_;
    wants_completion_ |= wants_completion;
    return request;
}

void SendQueue::Batch::submit() {
    if (count_ == 0) {
        return;
    }
    queue_.post_held();
    queue_.unsignalled_ += static_cast<unsigned>(count_);
    if (std::exchange(wants_completion_, false) || queue_.unsignalled_ >= most_unsignalled) {
        requests_[count_ - 1].send_flags |= IBV_SEND_SIGNALED;
        queue_.unsignalled_ = 0;
    }
    if (last_read_ != nullptr) {
        std::exchange(last_read_, nullptr)->send_flags |= IBV_SEND_SIGNALED;
    }
    for (size_t i = 0; i < count_; ++i) {
        if (pieces_[i].length >= queue_.signal_from_) {
            requests_[i].send_flags |= IBV_SEND_SIGNALED;
        }
    }
    count_ = 0;
    if (queue_.error_ == 0) {
        ibv_send_wr* refused = nullptr;
        queue_.error_ = ibv_post_send(queue_.qp_, requests_.data(), &refused);
    }
}

void SendQueue::start(ibv_qp* qp, size_t max_inline, uint32_t signal_from) {
    qp_ = qp;
    signal_from_ = signal_from;
    max_inline_ = max_inline;
    posted_.reset(depth);
}

void SendQueue::forget_held() {
    held_.discard();
    holding_ = false;
}

uint64_t SendQueue::record(const Work& work) {
    posted_.push(work);
    return retired_ + posted_.size() - 1;
}

void SendQueue::hold(const Work& work, ibv_sge piece, size_t capacity) {
    post_held();
    const ibv_send_wr request{.wr_id = record(work),
                              .sg_list = &piece,
                              .num_sge = 1,
                              .opcode = IBV_WR_SEND,
                              .send_flags = IBV_SEND_SIGNALED};
    unsignalled_ = 0;
    holding_ = error_ == 0;
    if (holding_) {
        held_.hold(qp_, request, capacity);
    }
}

void SendQueue::post_held() {
    if (std::exchange(holding_, false)) {
        error_ = held_.post();
    }
}

const Work* SendQueue::find(uint64_t id) {
    const bool posted = id >= retired_ && id - retired_ < posted_.size();
    return posted ? &posted_[static_cast<size_t>(id - retired_)] : nullptr;
}

void SendQueue::note_completed(uint64_t id) {
    if (const Work* work = find(id)) {
        completed_below_ = std::max(completed_below_, id + 1);
        if (work->reads) {
            reads_completed_below_ = id + 1;
        }
    }
}

void SendQueue::note_all_ended() {
    completed_below_ = reads_completed_below_ = UINT64_MAX;
}

bool SendQueue::retire(Work& work) {
    if (posted_.empty() || retired_ >= (posted_.front().reads ? reads_completed_below_ : completed_below_)) {
        return false;
    }
    work = posted_.pop();
    ++retired_;
    return true;
}

const Transfer* SendQueue::transfer_of(uint64_t id) {
    const Work* work = find(id);
    return work != nullptr ? work->transfer : nullptr;
}

}  // namespace hawser::detail
