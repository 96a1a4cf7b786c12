#include "librdmacm/rsocket/stream/stream_qp.hpp"

#include <algorithm>
#include <utility>

#include "common/verbs/muted_sends.hpp"

namespace hawser::rsocket {
namespace {

// Every device allows queues of this size, so nobody need ask.
constexpr uint32_t modest_queue = 512;

uint32_t requests_per_transfer(const cm::Id& id) {
    return id.traits().has_immediate_data ? 1 : 2;
}

uint32_t send_requests(const cm::Id& id, uint32_t transfers) {
    const uint32_t pings = id.traits().completion_means_delivery ? 0 : 1;
    return transfers * requests_per_transfer(id) + pings;
}

// With immediate data a receive has no buffer, so every queue pair posts the end of this one chain.
struct EmptyReceives {
    constexpr explicit EmptyReceives(uint64_t id) {
        for (size_t i = 0; i < chain.size(); ++i) {
            chain[i] = {
                .wr_id = id, .next = i + 1 < chain.size() ? &chain[i + 1] : nullptr, .sg_list = &unused};
        }
    }

    ibv_sge unused{};
    std::array<ibv_recv_wr, StreamQp::batch> chain{};
};

base::Status post_chain(ibv_qp* qp, ibv_recv_wr& first) {
    ibv_recv_wr* refused = nullptr;
    return verbs::check(ibv_post_recv(qp, &first, &refused));
}

}  // namespace

base::Status StreamQp::fit_queues(const cm::Id& id, Sizes& sizes) {
    uint32_t most = modest_queue;
    if (std::max(sizes.send_queue, sizes.receive_queue) > modest_queue) {
        ibv_device_attr device{};
        HAWSER_TRY(verbs::check(ibv_query_device(id.verbs, &device)));
        const auto entries = static_cast<uint32_t>(std::min(device.max_qp_wr, device.max_cqe / 2));
        most = std::max(entries / requests_per_transfer(id), modest_queue) - spare_entries - 1;
    }
    sizes.send_queue = std::clamp(sizes.send_queue, Sizes::min_queue, most);
    sizes.receive_queue = std::clamp(sizes.receive_queue, Sizes::min_queue, most);
    return {};
}

StreamQp::StreamQp(cm::Id& id, std::shared_ptr<ibv_pd> domain, PrivateCompletions completions)
    : id_(id), traits_(id.traits()), domain_(std::move(domain)), completions_(std::move(completions)) {}

StreamQp::~StreamQp() {
    id_.destroy_qp();
}

base::Result<std::unique_ptr<StreamQp>> StreamQp::create(cm::Id& id, Sizes& sizes, std::span<uint8_t> memory,
                                                         uint32_t* words) {
    const uint32_t transfers = sizes.send_queue + spare_entries;
    const uint32_t receives = sizes.receive_queue + spare_entries;
    auto domain = HAWSER_TRY(id.device()->pooled_domain());
    auto completions =
        HAWSER_TRY(PrivateCompletions::create(id.verbs, send_requests(id, transfers) + receives));
    std::unique_ptr<StreamQp> link{new StreamQp{id, std::move(domain), std::move(completions)}};
    link->memory_ = HAWSER_TRY(
        link->expose(memory.data(), memory.size(), link->is_readable() ? IBV_ACCESS_REMOTE_READ : 0));
    link->words_ = words;
    link->ping_sink_ = words + receives;
    HAWSER_TRY(link->create_qp(sizes));
    link->used_receives_ = link->receives_ = receives;
    link->replenish_at_ = link->receive_batch();
    HAWSER_TRY(link->post_receives());
    return link;
}

base::Result<verbs::MemoryRegion> StreamQp::expose(void* start, size_t length, int more_access) const {
    return verbs::MemoryRegion::create(domain_.get(), start, length,
                                       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | more_access,
                                       traits_.pooled_addressing());
}

ibv_sge StreamQp::entry_for(const void* start, uint32_t length) const {
    return {memory_.address_of(start), length, memory_.mr->lkey};
}

// A device tells neither how much it can send inline nor how many requests of that size a queue holds.
// So ask for less until it agrees. Some agree at once, and grant less.
base::Status StreamQp::create_qp(Sizes& sizes) {
    const uint32_t least_inline =
        std::max<uint32_t>(traits_.least_inline, traits_.has_immediate_data ? 0 : sizeof(uint32_t));
    const uint32_t wished_queue = sizes.send_queue;
    for (uint32_t wanted = std::max(sizes.inline_bytes, least_inline);;) {
        full_at_ = sizes.send_queue + spare_entries;
        ibv_qp_init_attr attributes{.send_cq = completions_.queue(),
                                    .recv_cq = completions_.queue(),
                                    .cap = {.max_send_wr = send_requests(id_, full_at_),
                                            .max_recv_wr = sizes.receive_queue + spare_entries,
                                            .max_send_sge = 1,
                                            .max_recv_sge = 1,
                                            .max_inline_data = wanted},
                                    .qp_type = IBV_QPT_RC};
        const base::Status created = id_.create_qp(domain_.get(), attributes);
        if (created) {
            qp_ = id_.qp;
            sizes.inline_bytes = inline_bytes_ = attributes.cap.max_inline_data;
            const bool plain = traits_.has_immediate_data && traits_.completion_means_delivery &&
                               traits_.acceptor_may_send_first;
            most_inline_ = plain ? inline_bytes_ : 0;
        }
        if (created.error() != EINVAL) {
            return created;
        }
        if (sizes.send_queue > modest_queue && wanted <= Sizes{}.inline_bytes) {
            sizes.send_queue = std::max(sizes.send_queue / 2, modest_queue);
        } else if (wanted > least_inline) {
            wanted = std::max(wanted / 2, least_inline);
            sizes.send_queue = wished_queue;  // its size was not the reason
        } else {
            return created;
        }
    }
}

uint32_t StreamQp::receive_batch() const {
    return std::min<uint32_t>((receives_ - spare_entries) / 8, batch);
}

base::Status StreamQp::post_receives() {
    static constinit EmptyReceives empty{receive_bit};
    while (used_receives_ > 0) {
        const uint32_t count = std::min<uint32_t>(used_receives_, batch);
        used_receives_ -= count;
        HAWSER_TRY(traits_.has_immediate_data ? post_chain(qp_, empty.chain[batch - count])
                                              : post_word_receives(count));
    }
    return {};
}

base::Status StreamQp::post_word_receives(uint32_t count) {
    std::array<ibv_sge, batch> spaces;
    std::array<ibv_recv_wr, batch> requests;
    for (uint32_t i = 0; i < count; ++i) {
        spaces[i] = entry_for(&words_[next_receive_], sizeof(uint32_t));
        requests[i] = {.wr_id = receive_bit | next_receive_,
                       .next = i + 1 < count ? &requests[i + 1] : nullptr,
                       .sg_list = &spaces[i],
                       .num_sge = 1};
        next_receive_ = next_receive_ + 1 < receives_ ? next_receive_ + 1 : 0;
    }
    return post_chain(qp_, requests[0]);
}

void StreamQp::replenish() {
    if (used_receives_ == 0) {
        return;
    }
    if (failure_ == IBV_WC_SUCCESS && !post_receives()) {
        break_down();
    }
    if (muted_) {
        unmute();
    }
}

void StreamQp::arm() {
    completions_.arm();
    if (completions_.armed() == PrivateCompletions::WakeFor::nothing) {
        note_failure(IBV_WC_GENERAL_ERR);
    }
}

void StreamQp::mute() {
    kept_back_.reserve(room());
    muted_ = true;
    replenish_at_ = 1;
}

void StreamQp::unmute() {
    muted_ = false;
    replenish_at_ = receive_batch();
    uint32_t number = posted_ - static_cast<uint32_t>(kept_back_.size());
    for (const Transfer& transfer : std::exchange(kept_back_, {})) {
        transmit(transfer, ++number);
    }
}

void StreamQp::post(const Transfer& transfer) {
    ++posted_;
    if (muted_) {
        kept_back_.push_back(transfer);
    } else {
        transmit(transfer, posted_);
    }
}

void StreamQp::transmit(const Transfer& transfer, uint32_t number) {
    const bool has_payload = transfer.to.length > 0;
    const uint32_t word = transfer.message ? reorder(transfer.message->encode()) : 0;
    const bool inlined = has_payload && transfer.to.length <= inline_bytes_;
    ibv_sge payload = entry_for(transfer.from, transfer.to.length);
    payload.addr = inlined ? reinterpret_cast<uintptr_t>(transfer.from) : payload.addr;
    ibv_send_wr write{
        .wr_id = uint64_t{transfer.mark} << 32 | (number & number_mask),
        .sg_list = &payload,
        .num_sge = has_payload ? 1 : 0,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = inlined ? unsigned{IBV_SEND_INLINE} : 0U,
        .wr = {.rdma = {transfer.to.address, has_payload ? transfer.to.key : verbs::key_for_empty_transfer}}};
    ibv_sge message{reinterpret_cast<uintptr_t>(&word), sizeof word, 0};
    ibv_send_wr send;
    ibv_send_wr* first = &write;
    ibv_send_wr* last = &write;
    if (transfer.message && !traits_.has_immediate_data) {
        send = {.wr_id = write.wr_id,
                .sg_list = &message,
                .num_sge = 1,
                .opcode = IBV_WR_SEND,
                .send_flags = IBV_SEND_INLINE};
        write.wr_id = payload_id;
        write.next = last = &send;
        first = has_payload ? &write : &send;
    } else if (transfer.message) {
        write.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
        write.imm_data = word;
    }
    write.send_flags |= payload.length >= traits_.signal_from ? unsigned{IBV_SEND_SIGNALED} : 0U;
    last->send_flags |= transfer.signalled ? unsigned{IBV_SEND_SIGNALED} : 0U;
    submit(*first);
}

void StreamQp::ping() {
    if (traits_.completion_means_delivery || pinging_ || muted_) {
        return;
    }
    ibv_sge sink = entry_for(ping_sink_, ping_target_.length);
    ibv_send_wr read{.wr_id = ping_id,
                     .sg_list = &sink,
                     .num_sge = 1,
                     .opcode = IBV_WR_RDMA_READ,
                     .send_flags = IBV_SEND_SIGNALED,
                     .wr = {.rdma = {ping_target_.address, ping_target_.key}}};
    pinging_ = true;
    submit(read);
}

void StreamQp::submit(ibv_send_wr& first) {
    ibv_send_wr* refused;
    if (verbs::post_send(traits_.post_raises_sigpipe, qp_, &first, &refused) != 0) {
        break_down();
    }
}

base::Clock::duration StreamQp::ack_timeout() {
    if (!ack_exponent_) {
        ibv_qp_attr now{};
        ibv_qp_init_attr made{};
        const bool known = traits_.has_fixed_path && ibv_query_qp(qp_, &now, IBV_QP_TIMEOUT, &made) == 0;
        ack_exponent_ = known ? now.timeout : 0;
    }
    return *ack_exponent_ == 0 ? base::Clock::duration{}
                               : verbs::ack_time_unit * (int64_t{1} << *ack_exponent_);
}

// A QP refuses work once it is out of service.
void StreamQp::break_down() {
    note_failure(IBV_WC_WR_FLUSH_ERR);
    ibv_qp_attr broken{.qp_state = IBV_QPS_ERR};  // the flushed receives wake whoever waits
    ibv_modify_qp(qp_, &broken, IBV_QP_STATE);
}

// For any completion but a message.
void StreamQp::note_completion(const ibv_wc& completion) {
    if (completion.status != IBV_WC_SUCCESS) {
        note_failure(completion.status);
    } else if ((completion.wr_id & receive_bit) != 0) {
        note_failure(IBV_WC_BAD_RESP_ERR);
    } else if (completion.wr_id == ping_id) {
        pinging_ = false;
    } else if (completion.wr_id != payload_id) {
        const uint32_t transfers = (static_cast<uint32_t>(completion.wr_id) - completed_) & number_mask;
        completed_ += transfers;
        full_at_ += transfers;
        completed_mark_ = static_cast<uint32_t>(completion.wr_id >> 32);
    }
}

// A flush is only the echo of some other failure.
void StreamQp::note_failure(ibv_wc_status status) {
    if (failure_ == IBV_WC_SUCCESS || failure_ == IBV_WC_WR_FLUSH_ERR) {
        failure_ = traits_.is_flush(status) ? IBV_WC_WR_FLUSH_ERR : status;
    }
}

}  // namespace hawser::rsocket
