#include "libhawser/link/inbox.hpp"

namespace hawser::detail {
namespace {

bool is_for_readers(const Record& record) {
    return record.type != RecordType::want && (record.type != RecordType::wrote || record.number() != 0);
}

}  // namespace

void Inbox::start(ibv_qp* qp, BufferPool& pool, const LinkSettings& settings) {
    posted_.reset(settings.buffer_count + reserved_receives);
    frames_.reset(settings.buffer_count);
    qp_ = qp;
    pool_ = &pool;
    buffer_size_ = settings.buffer_size;
}

bool Inbox::stop(bool keep_unread) noexcept {
    bool kept = true;
    try {
        for (size_t index = 0; keep_unread && index < frames_.size(); ++index) {
            const ByteView records = index == 0 ? unread_ : frames_[index].records;
            leftovers_.insert(leftovers_.end(), records.begin(), records.end());
        }
    } catch (const std::bad_alloc&) {
        kept = false;
    }
    unread_ = leftovers_;
    frames_.reset(0);
    posted_.reset(0);
    pool_ = nullptr;
    return kept;
}

int Inbox::replenish() {
    const unsigned wish = window_.take_growth_wish();
    if (wish != 0 && pool_->grow_to(wish + reserved_receives)) {
        window_.grow_to(wish);
    }
    return post(window_.take_receives_to_post());
}

int Inbox::post(unsigned count) {
    constexpr unsigned list_size = 16;
    std::array<ibv_recv_wr, list_size> requests;
    std::array<ibv_sge, list_size> pieces;
    int error = 0;
    while (count > 0 && error == 0) {
        const unsigned listed = std::min(count, list_size);
        for (unsigned index = 0; index < listed; ++index) {
            posted_.push(pool_->take());
            pieces[index] = posted_.back().piece(buffer_size_);
            requests[index] = {receive_id, index + 1 < listed ? &requests[index + 1] : nullptr,
                               &pieces[index], 1};
        }
        ibv_recv_wr* refused = nullptr;
        error = ibv_post_recv(qp_, requests.data(), &refused);
        count -= listed;
    }
    return error;
}

void Inbox::keep(const Buffer& buffer, ByteView records) {
    frames_.push({buffer, records});
    if (frames_.size() == 1) {
        unread_ = records;
        find_next_record();
    }
}

void Inbox::consume(size_t bytes) {
    partly_read_ += bytes;
    if (front().body.empty()) {
        pop();
    }
}

void Inbox::pop() {
    unread_ = unread_.subspan(first_record(unread_).size());
    partly_read_ = 0;
    ++pops_;
    find_next_record();
}

void Inbox::find_next_record() {
    while (true) {
        if (!unread_.empty()) {
            const Record record = first_record(unread_);
            if (is_for_readers(record)) {
                return;
            }
            unread_ = unread_.subspan(record.size());
        } else if (frames_.empty()) {
            return;
        } else {
            recycle(frames_.pop().buffer);
            window_.release_data_frame();
            unread_ = frames_.empty() ? ByteView{} : frames_.front().records;
        }
    }
}

}  // namespace hawser::detail
