#include "librdmacm/rsocket/datagram/ud_port.hpp"

#include <algorithm>
#include <array>
#include <thread>

#include "librdmacm/rsocket/datagram/datagram_wire.hpp"
#include "librdmacm/rsocket/paths.hpp"

namespace hawser::rsocket {
namespace {

constexpr size_t received_size = sizeof(ibv_grh) + datagram_buffer_size;
constexpr uint64_t ud_receive_bit = uint64_t{1} << 63;
constexpr uint32_t deepest_ud_queue = 4096;

// An Ethernet port lists each address once for each version of RoCE, and IP routes need version 2.
base::Result<uint8_t> source_gid_index(const cm::Id& id, const ibv_port_attr& port, const ibv_gid& gid) {
    std::optional<uint8_t> found;
    for (int index = 0; index < std::min(port.gid_tbl_len, 256); ++index) {
        ibv_gid_entry entry{};
        if (ibv_query_gid_ex(id.verbs, id.port_num, index, &entry, 0) == 0 &&
            std::memcmp(&entry.gid, &gid, sizeof gid) == 0) {
            found = static_cast<uint8_t>(index);
            if (entry.gid_type != IBV_GID_TYPE_ROCE_V1) {
                break;
            }
        }
    }
    return found ? base::Result<uint8_t>{*found} : base::Errno{EADDRNOTAVAIL};
}

}  // namespace

uint32_t UdPort::depth(uint32_t queue, uint32_t buffer) {
    return std::clamp(std::min(queue, static_cast<uint32_t>(buffer / datagram_buffer_size)), 2U,
                      deepest_ud_queue);
}

base::Result<std::unique_ptr<UdPort>> UdPort::open(std::weak_ptr<ServiceClient> owner,
                                                   const SocketAddress& local, const Sizes& sizes) {
    std::unique_ptr<UdPort> port{new UdPort};
    port->local_ = local;
    port->send_depth_ = depth(sizes.send_queue, sizes.send_buffer);
    port->receive_depth_ = depth(sizes.receive_queue, sizes.receive_buffer);
    port->destinations_.resize(port->send_depth_);
    port->ticket_ = HAWSER_TRY(Ticket::issue(std::move(owner)));
    port->id_ = HAWSER_TRY(port->ticket_.create_id(RDMA_PS_UDP));
    HAWSER_TRY(port->id_->bind(local.get()));
    if (port->id_->verbs == nullptr || !port->id_->traits().has_datagrams) {
        return base::Errno{ENODEV};
    }
    HAWSER_TRY(port->create_qp());
    return port;
}

UdPort::~UdPort() {
    if (id_) {
        id_->destroy_qp();
    }
}

base::Status UdPort::create_qp() {
    pages_ =
        HAWSER_TRY(verbs::Pages::map(send_depth_ * datagram_buffer_size + receive_depth_ * received_size));
    memory_ = HAWSER_TRY(verbs::create(ibv_reg_mr, id_->pd, pages_.bytes().data(), pages_.bytes().size(),
                                       IBV_ACCESS_LOCAL_WRITE));
    completions_.emplace(HAWSER_TRY(PrivateCompletions::create(id_->verbs, send_depth_ + receive_depth_)));
    ibv_qp_init_attr attributes{.send_cq = completions_->queue(),
                                .recv_cq = completions_->queue(),
                                .cap = {send_depth_, receive_depth_, 1, 1, 0},
                                .qp_type = IBV_QPT_UD};
    HAWSER_TRY(id_->create_qp(id_->pd, attributes));
    completions_->arm();  // ionic does it only at the next post or poll
    for (uint32_t index = 0; index < receive_depth_; ++index) {
        HAWSER_TRY(post_receive(index));
    }
    return {};
}

uint8_t* UdPort::next_send_buffer() const {
    return &pages_.bytes()[slot_of(sent_) * datagram_buffer_size];
}

uint8_t* UdPort::receive_buffer(uint32_t index) const {
    return &pages_.bytes()[send_depth_ * datagram_buffer_size + index * received_size];
}

base::Status UdPort::post_receive(uint32_t index) {
    ibv_sge space{reinterpret_cast<uintptr_t>(receive_buffer(index)), received_size, memory_->lkey};
    ibv_recv_wr request{.wr_id = ud_receive_bit | index, .sg_list = &space, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    return verbs::check(ibv_post_recv(id_->qp, &request, &refused));
}

base::Result<verbs::Owned<ibv_ah>> UdPort::handle_for(const cm::Id& resolved) const {
    if (resolved.verbs != id_->verbs || resolved.route.num_paths == 0) {
        return base::Errno{ENETUNREACH};
    }
    const ibv_sa_path_rec& path = *resolved.route.path_rec;
    ibv_port_attr port{};
    HAWSER_TRY(verbs::check(ibv_query_port(resolved.verbs, resolved.port_num, &port)));
    ibv_ah_attr attributes = address_along(path, port);
    attributes.port_num = resolved.port_num;
    if (attributes.is_global != 0) {
        attributes.grh.sgid_index = HAWSER_TRY(source_gid_index(resolved, port, path.sgid));
    }
    return verbs::create(ibv_create_ah, id_->pd, &attributes);
}

base::Status UdPort::send(IovecCursor& payload, const Destination& to) {
    uint8_t* const buffer = next_send_buffer();
    const HeaderBytes header = UdHeader{local_}.encode();
    const size_t size = header.size + payload.left();
    std::memcpy(buffer, header.bytes.data(), header.size);
    payload.gather(buffer + header.size, payload.left());
    return post_send(size, to, (sent_ + 1) % (send_depth_ / 2) == 0);
}

base::Status UdPort::post_send(size_t size, const Destination& to, bool signalled) {
    ibv_sge bytes{reinterpret_cast<uintptr_t>(next_send_buffer()), static_cast<uint32_t>(size),
                  memory_->lkey};
    ibv_send_wr request{.wr_id = sent_ + 1,
                        .sg_list = &bytes,
                        .num_sge = 1,
                        .opcode = IBV_WR_SEND,
                        .send_flags = signalled ? unsigned{IBV_SEND_SIGNALED} : 0U,
                        .wr = {.ud = {to.handle.get(), to.qp_number, RDMA_UDP_QKEY}}};
    ibv_send_wr* refused = nullptr;
    HAWSER_TRY(verbs::check(ibv_post_send(id_->qp, &request, &refused)));
    destinations_[slot_of(sent_++)] = to;
    last_signalled_ = signalled ? sent_ : last_signalled_;
    return {};
}

// Only a signalled send shows that those before it have left. So one follows that has no valid header,
// and that its receiver drops.
base::Status UdPort::finish_sends(const Deliver& deliver, base::Deadline deadline) {
    while (completed_ != sent_ && !deadline.expired()) {
        if (last_signalled_ != sent_ && has_room()) {
            const size_t size = UdHeader::size_for(AF_INET);
            std::memset(next_send_buffer(), 0, size);
            HAWSER_TRY(post_send(size, destinations_[slot_of(sent_ - 1)], true));
        }
        std::this_thread::yield();
        HAWSER_TRY(poll(deliver));
    }
    return {};
}

base::Status UdPort::poll(const Deliver& deliver) {
    std::array<ibv_wc, 32> space;
    for (size_t seen = 0; seen <= send_depth_ + receive_depth_; seen += space.size()) {
        const std::span<ibv_wc> polled = HAWSER_TRY(completions_->poll(space));
        for (const ibv_wc& completion : polled) {
            const bool is_receive = (completion.wr_id & ud_receive_bit) != 0;
            // Too long a packet spoils one receive; any other error has stopped the queue pair.
            if (completion.status != IBV_WC_SUCCESS &&
                !(is_receive && completion.status == IBV_WC_LOC_LEN_ERR)) {
                return base::Errno{EIO};
            }
            if (!is_receive) {
                completed_ = completion.wr_id;
                continue;
            }
            const auto index = static_cast<uint32_t>(completion.wr_id);
            if (completion.status == IBV_WC_SUCCESS && completion.byte_len >= sizeof(ibv_grh)) {
                const auto packet =
                    std::span{receive_buffer(index), completion.byte_len}.subspan(sizeof(ibv_grh));
                if (const std::optional<UdHeader> header = UdHeader::decode(packet)) {
                    deliver(header->sender.unmapped(), packet.subspan(header->size()));
                }
            }
            HAWSER_TRY(post_receive(index));
        }
        if (polled.size() < space.size()) {
            break;
        }
    }
    return {};
}

}  // namespace hawser::rsocket
