// A stream's queue pair. It carries writes and 32-bit messages, in the way of its device: as
// immediate data on InfiniBand and RoCE, and in a send behind the write on iWARP.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "librdmacm/cm/id.hpp"
#include "librdmacm/rsocket/defaults.hpp"
#include "librdmacm/rsocket/private_completions.hpp"
#include "librdmacm/rsocket/stream/stream_wire.hpp"

namespace hawser::rsocket {

class StreamQp {
public:
    // Each queue has this many entries beyond its size, for messages that use no credit.
    static constexpr uint32_t spare_entries = 8;
    static constexpr size_t batch = 32;

    struct Transfer {
        const void* from = nullptr;  // in the registered memory
        RemoteBuffer to;
        std::optional<StreamMessage> message;
        uint32_t mark = 0;  // what completed_mark() becomes
        bool signalled = false;
    };

    struct Arrival {
        StreamMessage message;
        bool had_payload;
    };

    struct News {
        std::array<Arrival, batch> arrivals;
        size_t count = 0;
        bool more = false;  // poll again
    };

    // Lowers the queue sizes to what the id's device allows.
    static base::Status fit_queues(const cm::Id& id, Sizes& sizes);

    // Creates the id's QP, with every receive posted. `words` lies in `memory`, and has an element
    // for each receive and one for pings. Stores the send queue and inline size that it got.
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
    [[nodiscard]] uint32_t room() const { return capacity_ - (posted_ - completed_); }
    void post(const Transfer& transfer);
    void poll(News& news);

    // Keeps transfers back from the device until a message arrives, or unmute().
    void mute();
    void unmute();
    [[nodiscard]] bool muted() const { return muted_; }

    // On iWARP a write may complete without the peer, but a read can't. Does nothing on other fabrics.
    void ping();
    // Before the first ping. Soft iWARP ends a connection if an empty read arrives while it is sending,
    // so a ping reads a byte, and the queue pair's memory is readable wherever there are pings.
    void aim_pings(RemoteBuffer byte) { ping_target_ = byte; }
    [[nodiscard]] bool is_readable() const { return !traits_.completion_means_delivery; }
    [[nodiscard]] bool ping_answered() const { return !pinging_; }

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
    StreamQp(cm::Id& id, std::shared_ptr<ibv_pd> domain, PrivateCompletions completions);

    base::Status create_qp(Sizes& sizes);
    base::Status post_receives(std::span<const uint32_t> indexes);
    std::optional<Arrival> arrival_of(const ibv_wc& completion) const;
    // To or from the byte order that a message has on the wire.
    [[nodiscard]] uint32_t reorder(uint32_t word) const;
    [[nodiscard]] ibv_sge entry_for(const void* start, uint32_t length) const;
    void transmit(const Transfer& transfer, uint32_t number);
    void submit(ibv_send_wr& first);
    void note_failure(ibv_wc_status status);

    cm::Id& id_;
    const verbs::Traits& traits_;
    std::shared_ptr<ibv_pd> domain_;
    verbs::MemoryRegion memory_;
    PrivateCompletions completions_;
    uint32_t* words_ = nullptr;
    uint32_t* ping_sink_ = nullptr;
    RemoteBuffer ping_target_;
    uint32_t inline_bytes_ = 0;
    uint32_t capacity_ = 0;
    uint32_t posted_ = 0;
    uint32_t completed_ = 0;
    uint32_t completed_mark_ = 0;
    std::vector<Transfer> kept_back_;
    bool swaps_ = false;
    bool muted_ = false;
    bool pinging_ = false;
    ibv_wc_status failure_ = IBV_WC_SUCCESS;
};

}  // namespace hawser::rsocket
