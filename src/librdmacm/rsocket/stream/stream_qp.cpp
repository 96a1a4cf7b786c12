#include "librdmacm/rsocket/stream/stream_qp.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/base/byte_order.hpp"

namespace hawser::rsocket {
namespace {

// A work request's id has this bit and an index, or else a transfer's mark and most of its number.
constexpr uint64_t receive_bit = 1U << 31;
constexpr uint32_t number_mask = receive_bit - 1;
constexpr uint64_t ping_id = receive_bit | number_mask;  // no transfer, since it may complete out of turn
constexpr uint64_t payload_id = ping_id - 1;             // a write whose message completes the transfer

// Every device allows queues of this size, so nobody need ask.
constexpr uint32_t modest_queue = 512;

uint32_t requests_per_transfer(const cm::Id& id) {
    return id.traits().has_immediate_data ? 1 : 2;
}

uint32_t send_requests(const cm::Id& id, uint32_t transfers) {
    const uint32_t pings = id.traits().completion_means_delivery ? 0 : 1;
    return transfers * requests_per_transfer(id) + pings;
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

    std::array<uint32_t, batch> indexes{};
    for (uint32_t first = 0; first < receives; first += batch) {
        std::iota(indexes.begin(), indexes.end(), first);
        HAWSER_TRY(link->post_receives(std::span{indexes}.first(std::min<size_t>(batch, receives - first))));
    }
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
    const uint32_t least_inline = traits_.has_immediate_data ? 0 : sizeof(uint32_t);
    const uint32_t wished_queue = sizes.send_queue;
    for (uint32_t wanted = std::max(sizes.inline_bytes, least_inline);;) {
        capacity_ = sizes.send_queue + spare_entries;
        ibv_qp_init_attr attributes{.send_cq = completions_.queue(),
                                    .recv_cq = completions_.queue(),
                                    .cap = {.max_send_wr = send_requests(id_, capacity_),
                                            .max_recv_wr = sizes.receive_queue + spare_entries,
                                            .max_send_sge = 1,
                                            .max_recv_sge = 1,
                                            .max_inline_data = wanted},
                                    .qp_type = IBV_QPT_RC};
        const base::Status created = id_.create_qp(domain_.get(), attributes);
        if (created) {
            sizes.inline_bytes = inline_bytes_ = attributes.cap.max_inline_data;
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

base::Status StreamQp::post_receives(std::span<const uint32_t> indexes) {
    std::array<ibv_sge, batch> spaces;
    std::array<ibv_recv_wr, batch> requests;
    for (size_t i = 0; i < indexes.size(); ++i) {
        spaces[i] = entry_for(&words_[indexes[i]], sizeof(uint32_t));
        requests[i] = {.wr_id = receive_bit | indexes[i],
                       .next = i + 1 < indexes.size() ? &requests[i + 1] : nullptr,
                       .sg_list = &spaces[i],
                       .num_sge = traits_.has_immediate_data ? 0 : 1};
    }
    ibv_recv_wr* refused = nullptr;
    return indexes.empty() ? base::Status{} : verbs::check(ibv_post_recv(id_.qp, requests.data(), &refused));
}

void StreamQp::mute() {
    kept_back_.reserve(capacity_);
    muted_ = true;
}

void StreamQp::unmute() {
    muted_ = false;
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

uint32_t StreamQp::reorder(uint32_t word) const {
    if (traits_.has_immediate_data) {
        return base::big_endian(word);
    }
    return swaps_ ? base::swap_bytes(word) : word;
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
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(id_.qp, &first, &refused) != 0) {
        note_failure(IBV_WC_WR_FLUSH_ERR);            // a QP refuses work once it is out of service
        ibv_qp_attr broken{.qp_state = IBV_QPS_ERR};  // the flushed receives wake whoever waits
        ibv_modify_qp(id_.qp, &broken, IBV_QP_STATE);
    }
}

void StreamQp::poll(News& news) {
    std::array<ibv_wc, batch> space;
    std::array<uint32_t, batch> used;
    news.count = 0;
    const auto polled = completions_.poll(space);
    news.more = polled && polled->size() == batch;
    if (!polled) {
        note_failure(IBV_WC_GENERAL_ERR);
        return;
    }
    for (const ibv_wc& completion : *polled) {
        const auto low = static_cast<uint32_t>(completion.wr_id) & number_mask;
        if (completion.status != IBV_WC_SUCCESS) {
            note_failure(completion.status);
        } else if (completion.wr_id == ping_id) {
            pinging_ = false;
        } else if (completion.wr_id == payload_id) {
            continue;
        } else if ((completion.wr_id & receive_bit) == 0) {
            completed_ += (low - completed_) & number_mask;
            completed_mark_ = static_cast<uint32_t>(completion.wr_id >> 32);
        } else if (const std::optional<Arrival> arrival = arrival_of(completion)) {
            used[news.count] = low;
            news.arrivals[news.count++] = *arrival;
        } else {
            note_failure(IBV_WC_BAD_RESP_ERR);
        }
    }
    if (news.count > 0 && failure_ == IBV_WC_SUCCESS && !post_receives(std::span{used}.first(news.count))) {
        note_failure(IBV_WC_WR_FLUSH_ERR);
    }
    if (news.count > 0 && muted_) {
        unmute();
    }
}

std::optional<StreamQp::Arrival> StreamQp::arrival_of(const ibv_wc& completion) const {
    if (!traits_.has_immediate_data && completion.byte_len == sizeof(uint32_t)) {
        return Arrival{StreamMessage::decode(reorder(words_[completion.wr_id & number_mask])), true};
    }
    if (traits_.has_immediate_data && (completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
        return Arrival{StreamMessage::decode(reorder(completion.imm_data)), completion.byte_len > 0};
    }
    return std::nullopt;
}

// A flush is only the echo of some other failure.
void StreamQp::note_failure(ibv_wc_status status) {
    if (failure_ == IBV_WC_SUCCESS || failure_ == IBV_WC_WR_FLUSH_ERR) {
        failure_ = traits_.is_flush(status) ? IBV_WC_WR_FLUSH_ERR : status;
    }
}

}  // namespace hawser::rsocket
