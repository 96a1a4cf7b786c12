// The data path: posting, polling and arming.
#include <cinttypes>
#include <functional>
#include <span>
#include <utility>

#include "cards/shim/model.hpp"

namespace hawser::test::shim {
namespace {

// The software device gets these ids in place of the program's, which need not be unique.
struct Tag {
    static constexpr uint64_t mark = 0xCA;

    static Tag decode(uint64_t id) {
        return {id >> 33 & 0x7fffff, (id >> 32 & 1) != 0, static_cast<uint32_t>(id)};
    }
    [[nodiscard]] uint64_t encode() const {
        return mark << 56 | serial << 33 | uint64_t{receive} << 32 | number;
    }

    uint64_t serial;
    bool receive;
    uint32_t number;
};

// Of a long buffer only both ends are read, which keeps the emulator quick.
uint64_t digest_of(const unsigned char* bytes, uint32_t length) {
    constexpr size_t end_size = 2048;
    const std::string_view all{reinterpret_cast<const char*>(bytes), length};
    const std::hash<std::string_view> hash;
    return length <= 2 * end_size ? hash(all)
                                  : hash(all.substr(0, end_size)) * 3 + hash(all.substr(length - end_size));
}

// A card may read a buffer at any time until the program has a sign that it was sent. So it is read again
// just before such a sign.
void read_late(QueuePair& pair, uint64_t below) {
    for (pair.sends_read = std::max(pair.sends_read, pair.sends.freed); pair.sends_read < below;
         ++pair.sends_read) {
        const Request& request = pair.sends.at(pair.sends_read);
        if (request.source != nullptr && !pair.stopped &&
            digest_of(request.source, request.length) != request.digest) {
            violation("a send buffer of %u bytes was changed before the card had read it", request.length);
        }
    }
}

// What arrives may be an answer to anything that was sent.
void read_all_late() {
    while (QueuePair* pair = model().first_unread) {
        model().first_unread = pair->next_unread;
        pair->listed_unread = false;
        read_late(*pair, pair->sends.posted);
    }
}

void finish_arming(CompletionQueue* queue) {
    if (queue != nullptr && std::exchange(queue->arming, false)) {
        model().real.req_notify_cq(queue->cq, queue->solicited_only);
    }
}

// A wrong key is left for the software device to refuse.
Region* region_of(const QueuePair& pair, std::span<const ibv_sge> entries) {
    for (const ibv_sge& entry : entries) {
        if (entry.lkey == 0 && entry.length != 0) {
            violation("a work request has local key 0");
        }
    }
    return entries.empty() || entries[0].length == 0 ? nullptr : find(pair.device->regions, entries[0].lkey);
}

template <class Work>
int refusal_of(const QueuePair& pair, const WorkQueue& queue, const Work& work, uint32_t most_entries) {
    if (pair.stopped && card().post_to_stopped_qp != 0) {
        return card().post_to_stopped_qp;
    }
    if (static_cast<uint32_t>(work.num_sge) > most_entries) {
        return EINVAL;
    }
    return queue.full() ? ENOMEM : 0;
}

int describe(const QueuePair& pair, ibv_recv_wr& work, Request& request) {
    const int refusal = refusal_of(pair, pair.receives, work, pair.granted.max_recv_sge);
    request.signalled = true;
    request.region = region_of(pair, {work.sg_list, static_cast<size_t>(work.num_sge)});
    return refusal;
}

int describe(const QueuePair& pair, ibv_send_wr& work, Request& request) {
    if (const int refusal = refusal_of(pair, pair.sends, work, pair.granted.max_send_sge)) {
        return refusal;
    }
    if (work.opcode == IBV_WR_BIND_MW && work.bind_mw.bind_info.length > card().largest_window) {
        return EOPNOTSUPP;
    }
    const bool reads = work.opcode == IBV_WR_RDMA_READ;
    if ((reads || work.opcode == IBV_WR_RDMA_WRITE || work.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) &&
        work.wr.rdma.rkey == 0) {
        violation("a read or write has remote key 0");
    }
    const std::span<const ibv_sge> entries{work.sg_list, static_cast<size_t>(work.num_sge)};
    request.signalled = pair.signals_all || (work.send_flags & IBV_SEND_SIGNALED) != 0;
    if (card().ignores_inline_flag) {
        work.send_flags &= ~unsigned{IBV_SEND_INLINE};
    }
    if ((work.send_flags & IBV_SEND_INLINE) != 0) {
        uint64_t length = 0;
        for (const ibv_sge& entry : entries) {
            length += entry.length;
        }
        return length > pair.granted.max_inline_data ? EINVAL : 0;
    }
    request.region = region_of(pair, entries);
    if (request.region == nullptr) {
        return 0;
    }
    const Region& region = *request.region;
    if (reads && pair.qp->context->device->transport_type == IBV_TRANSPORT_IWARP &&
        (region.access & IBV_ACCESS_REMOTE_WRITE) == 0) {
        violation("the target of an iWARP read has no remote write access");
    }
    const uint64_t offset = entries[0].addr - region.iova;
    if (!reads && offset < region.mr->length && entries[0].length <= region.mr->length - offset) {
        request.source = static_cast<const unsigned char*>(region.mr->addr) + offset;
        request.length = entries[0].length;
        request.digest = digest_of(request.source, request.length);
    }
    return 0;
}

void enqueue(WorkQueue& queue, const Request& request) {
    queue.at(queue.posted++) = request;
    if (request.region != nullptr) {
        ++request.region->requests;
    }
    if (++queue.completions->promised > queue.completions->capacity) {
        violation("a completion queue of %d entries can overrun", queue.completions->capacity);
    }
}

// Hands the software device the part of the list that the card takes, and leaves the list as it was.
template <class Work>
int post(ibv_qp* qp, Work* first, Work** refused) {
    constexpr bool receives = std::is_same_v<Work, ibv_recv_wr>;
    const auto lock = lock_model();
    const auto real_post = [&] {
        if constexpr (receives) {
            return model().real.post_recv(qp, first, refused);
        } else {
            return model().real.post_send(qp, first, refused);
        }
    };
    QueuePair* const pair = find(model().queue_pairs, qp);
    if (pair == nullptr) {
        return real_post();
    }
    if (pair->device->detached()) {
        return 0;  // the doorbell is now a page of ordinary memory
    }
    WorkQueue& queue = receives ? pair->receives : pair->sends;
    finish_arming(queue.completions);

    const uint64_t start = queue.posted;
    int error = 0;
    Work* last = nullptr;
    Work* rest = first;
    for (; rest != nullptr; last = std::exchange(rest, rest->next)) {
        Request request{.id = rest->wr_id};
        if (error = describe(*pair, *rest, request); error != 0) {
            break;
        }
        rest->wr_id = Tag{pair->serial, receives, static_cast<uint32_t>(queue.posted)}.encode();
        enqueue(queue, request);
    }
    Work* first_refused = rest;
    if (last != nullptr) {
        last->next = nullptr;
        *refused = nullptr;
        if (const int real_error = real_post()) {
            pair->stopped = pair->stopped || std::abs(real_error) == ENOTCONN;
            error = pair->stopped && card().post_to_stopped_qp != 0 ? card().post_to_stopped_qp : real_error;
            first_refused = *refused != nullptr ? *refused : first;
        }
        last->next = rest;
    }
    uint64_t number = start;
    bool taken = true;
    for (Work* work = first; work != rest; work = work->next) {
        Request& request = queue.at(number++);
        work->wr_id = request.id;
        taken = taken && work != first_refused;
        if (!taken) {
            queue.finish(request);
            --queue.posted;
        }
    }
    if (!receives && !std::exchange(pair->listed_unread, true)) {
        pair->next_unread = std::exchange(model().first_unread, pair);
    }
    *refused = first_refused;
    return error;
}

// False for a destroyed QP's, which a card takes out of the queue.
bool deliver(ibv_wc& completion) {
    if (completion.wr_id >> 56 != Tag::mark) {
        return true;
    }
    const Tag tag = Tag::decode(completion.wr_id);
    QueuePair* const* const found = find(model().by_serial, tag.serial);
    if (found == nullptr) {
        return false;
    }
    QueuePair& pair = **found;
    WorkQueue& queue = tag.receive ? pair.receives : pair.sends;
    const uint64_t number = queue.posted - static_cast<uint32_t>(queue.posted - tag.number);
    if (completion.status != IBV_WC_SUCCESS) {
        pair.stopped = pair.stopped || pair.qp->qp_type != IBV_QPT_UD;
    } else if (tag.receive) {
        read_all_late();
    } else {
        read_late(pair, number + 1);
    }
    completion.wr_id = queue.at(number).id;
    // A signalled one waits for its own completion, which soft iWARP can deliver out of turn.
    for (uint64_t earlier = queue.freed; earlier <= number; ++earlier) {
        if (Request& request = queue.at(earlier); earlier == number || !request.signalled) {
            queue.finish(request);
        }
    }
    while (queue.freed < queue.posted && queue.at(queue.freed).done) {
        ++queue.freed;
    }
    return true;
}

int poll_cq(ibv_cq* cq, int capacity, ibv_wc* completions) {
    const auto lock = lock_model();
    if (const Device* device = find(model().devices, cq->context); device != nullptr && device->detached()) {
        return 0;  // nothing is flushed
    }
    finish_arming(find(model().completion_queues, cq));
    int kept = 0;
    for (int got = 1; got > 0 && kept < capacity;) {
        ibv_wc* const batch = completions + kept;
        if (got = model().real.poll_cq(cq, capacity - kept, batch); got < 0) {
            return got;
        }
        for (ibv_wc& completion : std::span{batch, static_cast<size_t>(got)}) {
            if (deliver(completion)) {
                completions[kept++] = completion;
            }
        }
    }
    return kept;
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
    const auto lock = lock_model();
    if (const Device* device = find(model().devices, cq->context); device != nullptr && device->detached()) {
        return 0;
    }
    CompletionQueue* const queue = find(model().completion_queues, cq);
    if (queue == nullptr || !card().arms_at_next_poll) {
        return model().real.req_notify_cq(cq, solicited_only);
    }
    queue->arming = true;
    queue->solicited_only = solicited_only;
    return 0;
}

}  // namespace

void take_over_data_path(ibv_context& context) {
    model().real = context.ops;
    context.ops.post_send = post<ibv_send_wr>;
    context.ops.post_recv = post<ibv_recv_wr>;
    context.ops.poll_cq = poll_cq;
    context.ops.req_notify_cq = req_notify_cq;
}

void forget_work(QueuePair& pair) {
    for (WorkQueue* queue : {&pair.sends, &pair.receives}) {
        while (queue->freed < queue->posted) {
            queue->finish(queue->at(queue->freed++));
        }
    }
    for (QueuePair** link = &model().first_unread; *link != nullptr; link = &(*link)->next_unread) {
        if (*link == &pair) {
            *link = pair.next_unread;
            break;
        }
    }
}

}  // namespace hawser::test::shim
