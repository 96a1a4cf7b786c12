// A QP's send queue: posts in lists, signals only some requests, and remembers what each one holds.
#pragma once

#include <array>

#include "libhawser/link/held_frame.hpp"
#include "libhawser/link/link_memory.hpp"
#include "libhawser/loop/fifo.hpp"

namespace hawser::detail {

struct Transfer;

struct Work {
    enum class Kind : uint8_t { control, frame, transfer, probe };

    Kind kind = Kind::control;
    Buffer buffer;  // to give back, unless it was sent inline
    Transfer* transfer = nullptr;
    uint64_t number = 0;  // of a transfer, its bytes; of a frame or probe, the data frames posted so far
    bool reads = false;   // set by the queue
};

class SendQueue {
public:
    static constexpr unsigned depth = 64;

    // Requests on their way to the queue. They are posted together, at the latest when this ends.
    class Batch {
    public:
        explicit Batch(SendQueue& queue) : queue_(queue) {}
        ~Batch() { submit(); }
        Batch(const Batch&) = delete;
        Batch& operator=(const Batch&) = delete;

        // The caller has checked room(). The last request of a list is signalled if any wants it.
        ibv_send_wr& add(Work work, ibv_wr_opcode opcode, const ibv_sge& piece, bool wants_completion);
        void submit();
        [[nodiscard]] size_t room() const { return queue_.room(); }

    private:
        static constexpr size_t capacity = 16;

        SendQueue& queue_;
        std::array<ibv_send_wr, capacity> requests_;
        std::array<ibv_sge, capacity> pieces_;
        size_t count_ = 0;
        ibv_send_wr* last_read_ = nullptr;
        bool wants_completion_ = false;
    };

    void start(ibv_qp* qp, size_t max_inline, uint32_t signal_from);

    [[nodiscard]] size_t room() const { return posted_.room(); }
    [[nodiscard]] bool fits_inline(size_t size) const { return size <= max_inline_; }
    [[nodiscard]] int error() const { return error_; }  // of a post that failed; later ones do nothing

    // A held frame counts as posted, and is posted before anything that follows it.
    void hold(const Work& work, ibv_sge piece, size_t capacity);
    [[nodiscard]] HeldFrame* held() { return holding_ ? &held_ : nullptr; }
    void post_held();
    void forget_held();  // before the QP is destroyed

    // A completion implies that earlier requests have completed too. On soft iWARP that holds for an
    // earlier read only if the completion is itself a read's.
    void note_completed(uint64_t id);
    void note_all_ended();    // the QP is gone
    bool retire(Work& work);  // in the order of posting; call this until it gives false
    [[nodiscard]] const Transfer* transfer_of(uint64_t id);  // null for other work

private:
    uint64_t record(const Work& work);
    [[nodiscard]] const Work* find(uint64_t id);

    ibv_qp* qp_ = nullptr;
    size_t max_inline_ = 0;
    uint32_t signal_from_ = 0;
    Fifo<Work> posted_;
    uint64_t retired_ = 0;  // also the id of the oldest request in posted_
    uint64_t completed_below_ = 0;
    uint64_t reads_completed_below_ = 0;
    unsigned unsignalled_ = 0;
    int error_ = 0;
    bool holding_ = false;
    HeldFrame held_;
};

}  // namespace hawser::detail
