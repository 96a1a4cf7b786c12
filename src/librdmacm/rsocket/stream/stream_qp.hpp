// A stream's queue pair. It carries writes and 32-bit messages, in the way of its device: as
// immediate data on InfiniBand and RoCE, and in a send behind the write on iWARP.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/base/byte_order.hpp"
#include "common/base/deadline.hpp"
#include "librdmacm/cm/id.hpp"
#include "librdmacm/rsocket/defaults.hpp"
#include "librdmacm/rsocket/private_completions.hpp"
#include "librdmacm/rsocket/stream/protocol/stream_wire.hpp"

namespace hawser::rsocket {

class StreamQp {
public:
    // Each queue has this many entries beyond its size, for messages that use no credit.
    static constexpr uint32_t spare_entries = 8;
    static constexpr size_t batch = 32;
    static constexpr uint32_t ping_size = 2 * sizeof(RemoteBuffer);  // the least that a table has

    struct Transfer {
        const void* from = nullptr;  // in the registered memory
        RemoteBuffer to;
        std::optional<StreamMessage> message;
        uint32_t mark = 0;  // what completed_mark() becomes
        bool signalled = false;
    };

    // Lowers the queue sizes to what the id's device allows.
    static base::Status fit_queues(const cm::Id& id, Sizes& sizes);

    // Creates the id's QP, with every receive posted. `words` lies in `memory`, and has an element
    // for each receive, and then room for a ping. Stores the send queue and inline size that it got.
    static base::Result<std::unique_ptr<StreamQp>> create(cm::Id& id, Sizes& sizes, std::span<uint8_t> memory,
                                                          uint32_t* words);
    ~StreamQp();

    // Lets the peer write there.
    base::Result<verbs::MemoryRegion> expose(void* start, size_t length, int more_access = 0) const;
    // How the peer names a part of the queue pair's own memory.
    [[nodiscard]] RemoteBuffer remote(const void* start, uint32_t length) const {
        return {memory_.address_of(start), memory_.mr->rkey, length};
    }
    [[nodiscard]] PrivateCompletions& completions() { return completions_; }

    void swap_iwarp_messages(bool swap) { swaps_ = swap; }

    // In transfers, the spare entries included.
    [[nodiscard]] uint32_t room() const { return full_at_ - posted_; }
    void post(const Transfer& transfer);
    // The same for the usual small transfer: one unsignalled request that holds the bytes, from any memory.
    void post_inline(const void* from, RemoteBuffer to, StreamMessage message);
    // The most bytes that it takes. On iWARP that is none, since there a message needs a request of its own
    // and a receipt, and may be muted.
    [[nodiscard]] uint32_t most_inline() const { return most_inline_; }

    // If the queue can't be armed, the queue pair has failed, so that nobody sleeps on it.
    void arm();
    // Empties the completion queue, and posts nothing. Calls on_message(word, payload_length) for each
    // message, and on_other() after each other completion.
    template <class OnMessage, class OnOther>
    void poll(OnMessage on_message, OnOther on_other);

    // Posts the used receives again. That must precede each grant, and follow each message that uses no
    // credit. Otherwise the peer has a receive for each credit, and they can wait for a batch.
    void replenish();
    // That is at least once for each eighth of the queue.
    [[nodiscard]] bool replenish_due() const { return used_receives_ >= replenish_at_; }

    // Keeps transfers back from the device until replenish() follows a message, or until unmute().
    void mute();
    void unmute();
    [[nodiscard]] bool muted() const { return muted_; }

    // On iWARP a write may complete without the peer, but a read can't. Does nothing on other fabrics.
    void ping();
    // Before the first ping. A read of 0 to 24 bytes can end a connection of soft iWARP, so a ping reads
    // more, and the queue pair's memory is readable wherever there are pings.
    void aim_pings(uint64_t address, uint32_t key) { ping_target_ = {address, key, ping_size}; }
    [[nodiscard]] bool is_readable() const { return !traits_.completion_means_delivery; }
    [[nodiscard]] bool ping_answered() const { return !pinging_; }

    // Once connected: how long the device waits before it repeats a packet. 0 if it never does, or doesn't
    // say.
    [[nodiscard]] base::Clock::duration ack_timeout();

    // Transfers are numbered from 1, and the numbers wrap. Only signalled ones are seen to complete, and with
    // them all before.
    [[nodiscard]] uint32_t posted() const { return posted_; }
    [[nodiscard]] bool has_completed(uint32_t number) const {
        return posted_ - number >= posted_ - completed_;
    }
    [[nodiscard]] uint32_t completed_mark() const { return completed_mark_; }

    // IBV_WC_SUCCESS until the queue pair breaks.
    [[nodiscard]] ibv_wc_status failure() const { return failure_; }

private:
    // A work request's id has receive_bit and an index, or else a transfer's mark and most of its number.
    static constexpr uint64_t receive_bit = 1U << 31;
    static constexpr uint32_t number_mask = (1U << 30) - 1;
    static constexpr uint64_t ping_id = number_mask + 1;  // no transfer, since it may complete out of turn
    static constexpr uint64_t payload_id = ping_id + 1;   // a write that a later request completes

    StreamQp(cm::Id& id, std::shared_ptr<ibv_pd> domain, PrivateCompletions completions);

    base::Status create_qp(Sizes& sizes);
    base::Status post_receives();
    base::Status post_word_receives(uint32_t count);
    [[nodiscard]] ibv_sge entry_for(const void* start, uint32_t length) const;
    // To or from the byte order that a message has on the wire.
    [[nodiscard]] uint32_t reorder(uint32_t word) const {
        if (traits_.has_immediate_data) {
            return base::big_endian(word);
        }
        return swaps_ ? base::swap_bytes(word) : word;
    }
    void transmit(const Transfer& transfer, uint32_t number);
    void submit(ibv_send_wr& first);
    [[nodiscard]] uint32_t receive_batch() const;
    void note_completion(const ibv_wc& completion);
    [[gnu::cold]] void break_down();
    void note_failure(ibv_wc_status status);

    cm::Id& id_;
    ibv_qp* qp_ = nullptr;  // the id's
    const verbs::Traits traits_;
    std::shared_ptr<ibv_pd> domain_;
    verbs::MemoryRegion memory_;
    PrivateCompletions completions_;
    uint32_t* words_ = nullptr;
    uint32_t* ping_sink_ = nullptr;
    RemoteBuffer ping_target_;
    uint32_t inline_bytes_ = 0;
    uint32_t most_inline_ = 0;
    uint32_t receives_ = 0;
    uint32_t used_receives_ = 0;  // they complete in order, so these are the ones from next_receive_ on
    uint32_t next_receive_ = 0;
    uint32_t replenish_at_ = 1;
    uint32_t full_at_ = 0;  // completed_ and the queue's size
    uint32_t posted_ = 0;
    uint32_t completed_ = 0;
    uint32_t completed_mark_ = 0;
    std::vector<Transfer> kept_back_;
    bool swaps_ = false;
    bool muted_ = false;
    bool pinging_ = false;
    std::optional<uint8_t> ack_exponent_;  // kept, since a card takes long to answer
    ibv_wc_status failure_ = IBV_WC_SUCCESS;
};

[[gnu::always_inline]] inline void StreamQp::post_inline(const void* from, RemoteBuffer to,
                                                         StreamMessage message) {
    ++posted_;
    ibv_sge payload{reinterpret_cast<uintptr_t>(from), to.length, 0};
    ibv_send_wr write;  // most of its 128 bytes belong to other opcodes, so it is not cleared
    write.wr_id = payload_id;
    write.next = nullptr;
    write.sg_list = &payload;
    write.num_sge = 1;
    write.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    write.send_flags = IBV_SEND_INLINE;
    write.imm_data = base::big_endian(message.encode());
    write.wr.rdma.remote_addr = to.address;
    write.wr.rdma.rkey = to.key;
    ibv_send_wr* refused;
    if (ibv_post_send(qp_, &write, &refused) != 0) {  // iWARP, which may raise SIGPIPE, has no such opcode
        break_down();
    }
}

// No receive is posted meanwhile, so a flood can't keep the thread here.
template <class OnMessage, class OnOther>
[[gnu::always_inline]] inline void StreamQp::poll(OnMessage on_message, OnOther on_other) {
    std::array<ibv_wc, batch> space;
    int count = 0;
    do {
        count = ibv_poll_cq(completions_.queue(), batch, space.data());
        if (count < 0) [[unlikely]] {
            note_failure(IBV_WC_GENERAL_ERR);
            on_other();
        }
        const ibv_wc* done = space.data();
        for (int left = count; left > 0; --left, ++done) {
            const bool received = done->status == IBV_WC_SUCCESS && (done->wr_id & receive_bit) != 0;
            if (received && (traits_.has_immediate_data ? (done->wc_flags & IBV_WC_WITH_IMM) != 0
                                                        : done->byte_len == sizeof(uint32_t))) [[likely]] {
                const uint32_t word =
                    reorder(traits_.has_immediate_data ? done->imm_data : words_[done->wr_id & number_mask]);
                ++used_receives_;
                on_message(word, done->byte_len);
            } else {
                note_completion(*done);
                on_other();
            }
        }
    } while (count == batch);
}

}  // namespace hawser::rsocket
