// The sending side of a stream or of messages: cuts sends into records, or has them written directly.
#pragma once

#include "libhawser/channel/departures.hpp"
#include "libhawser/channel/message_memory.hpp"
#include "libhawser/loop/wait_queue.hpp"

namespace hawser::detail {

class Writer {
public:
    Writer(Link& link, bool messages);

    [[nodiscard]] size_t max_message() const;
    [[nodiscard]] bool idle() const { return waiting_.empty() && owed_.empty() && !end_owed_; }
    [[nodiscard]] bool lost_some() const { return lost_some_; }  // sends that waited when the link ended

    Operation<> send(std::span<const Bytes> pieces, const Until& until,
                     std::unique_ptr<DraftState> draft = {});
    Operation<> flush(const Until& until);
    Result<> post(Bytes message) noexcept;
    Result<> post_past_limits(Bytes message) noexcept;
    Result<size_t> send_what_fits(Bytes data);
    Result<std::unique_ptr<DraftState>> draft(size_t size);

    void refuse_more() { refusing_ = true; }
    void end_stream();
    void advance();

private:
    struct Send final : Waiter<void> {
        explicit Send(Writer& its_writer) : Waiter(its_writer.link_.reactor()), writer(its_writer) {}
        void on_interrupt(std::errc why) override { writer.interrupt(*this, why); }
        void on_overdue() override { writer.wind_up(*this); }

        Writer& writer;
        Pieces<ByteView> pieces;
        std::unique_ptr<DraftState> draft;
        Until until = forever;
        uint64_t number = 0;
        bool begun = false;
        bool posted = false;  // by post(), so nobody waits for it
    };

    struct Flush final : Waiter<void> {
        explicit Flush(Writer& its_writer) : Waiter(its_writer.link_.reactor()), writer(its_writer) {}
        void on_interrupt(std::errc why) override {
            writer.flushes_.finish(*this, interruption_error(why, writer.link_.site(Step::send)));
        }

        Writer& writer;
        uint64_t sends_before = 0;
        std::optional<uint64_t> frame;  // known once those sends have been written
    };

    enum class Direct { no, asking, writing };

    [[nodiscard]] Result<> admit(size_t size) const;
    [[nodiscard]] Result<> check_room() const;
    bool write_whole(std::span<const Bytes> pieces, size_t size);
    Send& enqueue(std::span<const Bytes> pieces, Promise<>& promise, std::unique_ptr<DraftState> draft);
    void finish_flushes();

    void write_waiting();
    bool write_owed();
    bool write_some(Send& send);
    bool begin_message(Send& send);
    bool copy_record(Send& send, RecordType type);
    bool continue_direct(Send& send);
    void end_direct(Send& send);
    void wind_up(Send& send);
    void interrupt(Send& send, std::errc why);
    void abandon(Send& send, std::errc why);
    void finish(Send& send, Result<> outcome);
    void fail(Send& send, const Error& why);

    Link& link_;
    bool messages_;
    bool refusing_ = false;
    bool end_owed_ = false;
    bool lost_some_ = false;
    WaitQueue<Send> waiting_;
    WaitQueue<Flush> flushes_;
    Departures departures_;
    uint64_t sends_queued_ = 0;
    size_t posted_bytes_ = 0;
    Fifo<std::optional<SmallRecord>> owed_;  // these go before anything else

    Direct direct_ = Direct::no;
    size_t asked_ = 0;
    size_t copy_first_ = 0;  // bytes to copy before asking again
    Transfer transfer_;
};

}  // namespace hawser::detail
