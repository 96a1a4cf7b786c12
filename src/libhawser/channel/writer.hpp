// The sending side of a stream or of messages: cuts sends into records, or has them written directly.
//
// A send succeeds only when its last record is in a frame that has a credit, so it needs no later call to
// arrive.
#pragma once

#include "libhawser/channel/message_memory.hpp"
#include "libhawser/channel/pieces.hpp"
#include "libhawser/link/link.hpp"
#include "libhawser/loop/wait_queue.hpp"

namespace hawser::detail {

class Writer {
public:
    Writer(Link& link, bool messages);

    [[nodiscard]] size_t max_message() const;
    [[nodiscard]] bool idle() const { return sends_.empty() && owed_.empty() && !end_owed_; }
    [[nodiscard]] bool lost_some() const { return lost_some_; }  // sends that waited when the link ended

    Operation<> send(Bytes data, const Until& until) {
        if (!until.stop_token().stop_requested() && write_quickly(data)) [[likely]] {
            return link_.has_unsent_frames() ? await_departure(until)
                                             : ready<void>(link_.reactor(), Result<>{});
        }
        return send_gathered({&data, 1}, until);
    }
    Operation<> send_gathered(std::span<const Bytes> pieces, const Until& until,
                              std::unique_ptr<DraftState> draft = {});
    Operation<> flush(const Until& until);

    Result<> post(Bytes message) noexcept {
        return write_quickly(message) ? Result<>{} : post_slowly(message, true);
    }
    Result<> post_past_limits(Bytes message) noexcept { return post_slowly(message, false); }
    bool try_post(Bytes message) {
        return admit(message.size()) && write_whole({&message, 1}, message.size());
    }

    Result<size_t> send_what_fits(Bytes data);
    Result<std::unique_ptr<DraftState>> draft(size_t size);

    void refuse_more();
    void end_stream();
    void advance();

private:
    struct SendState {
        Pieces<ByteView> pieces;
        std::unique_ptr<DraftState> draft;
        Message copy;       // made by post(), so nobody waits for it
        size_t packed = 0;  // if not 0, `copy` starts with this many bytes of whole records
        uint64_t number = 0;
        bool begun = false;
    };
    using Send = WaitQueue<void, SendState>::Waiter;

    struct FlushState {
        uint64_t sends_before = 0;
    };

    enum class Direct { no, asking, writing };

    // For a send that fits one record and has nothing ahead of it. After false, try write_whole().
    bool write_quickly(Bytes data) {
        const size_t size = data.size();
        if (size - 1 >= largest_quick_send_ || link_.reactor().inherited()) {
            return false;
        }
        std::byte* place = link_.append(record_header_size + size);
        if (place == nullptr) {
            return false;
        }
        put_record_header(place, whole_type_, size);
        std::memcpy(place + record_header_size, data.data(), size);
        link_.push();
        return true;
    }
    bool write_whole(std::span<const Bytes> pieces, size_t size);

    [[nodiscard]] bool messages() const { return whole_type_ == RecordType::message; }
    [[nodiscard]] Result<> admit(size_t size) const;
    [[nodiscard]] Result<> check_room() const;
    Operation<> await_departure(const Until& until);
    Result<> post_slowly(Bytes message, bool limited) noexcept;
    bool pack(Bytes message);
    Send& enqueue(std::span<const Bytes> pieces, Promise<>& promise, const Until& until);
    void owe(const SmallRecord& record);
    void finish_flushes();

    void write_waiting();
    bool write_owed();
    [[nodiscard]] bool is_written(const Send& send) const;
    bool write_some(Send& send);
    bool begin_message(Send& send);
    bool copy_record(Send& send, RecordType type);
    bool continue_direct(Send& send);
    void end_direct(Send& send);
    void interrupt(Send& send, std::errc why);
    void abandon(Send& send, std::errc why);
    void finish(Send& send, Result<> outcome);
    void fail(Send& send, const Error& why);

    Link& link_;
    size_t largest_quick_send_ = 0;  // 0 unless the writer is known to be idle and open
    RecordType whole_type_;
    bool refusing_ = false;
    bool end_owed_ = false;
    bool lost_some_ = false;
    WaitQueue<void, SendState> sends_;
    WaitQueue<void, FlushState> flushes_;
    uint64_t sends_queued_ = 0;
    size_t copies_ = 0;  // among the sends
    size_t copied_bytes_ = 0;
    RingBuffer<SmallRecord> owed_;  // these go before anything else

    Direct direct_ = Direct::no;
    size_t asked_ = 0;
    size_t copy_first_ = 0;  // bytes to copy before asking again
    Transfer transfer_;
};

}  // namespace hawser::detail
