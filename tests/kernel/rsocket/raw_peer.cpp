#include "raw_peer.hpp"

#include <cstring>

namespace hawser::test {
namespace {

constexpr size_t outgoing_at = 1024;

void store(RawPeer::Greeting& bytes, size_t offset, size_t size, uint64_t value) {
    for (size_t i = size; i-- > 0; value >>= 8) {
        bytes[offset + i] = static_cast<uint8_t>(value);
    }
}

ibv_wc next_completion(ibv_cq* queue) {
    ibv_wc completion{};
    assert_true(eventually([&] { return ibv_poll_cq(queue, 1, &completion) == 1; }));
    return completion;
}

}  // namespace

RawPeer::RawPeer(SocketAddress server) : memory_(4096 + buffer_size) {
    assert_ok(rdma_create_id(nullptr, &id_, nullptr, RDMA_PS_TCP));
    assert_ok(rdma_resolve_addr(id_, nullptr, server, 2000));
    assert_ok(rdma_resolve_route(id_, 2000));
    ibv_qp_init_attr attributes{.cap = {4, credits + 8, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    assert_ok(rdma_create_qp(id_, nullptr, &attributes));
    region_ =
        ibv_reg_mr(id_->pd, memory_.data(), memory_.size(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    assert_non_null(region_);
    for (int i = 0; i < credits + 8; ++i) {
        ibv_recv_wr request{};
        ibv_recv_wr* refused = nullptr;
        assert_int_equal(ibv_post_recv(id_->qp, &request, &refused), 0);
    }
    greeting[0] = 1;
    greeting[1] = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 3 : 2;
    store(greeting, 2, 2, credits);
    store(greeting, 8, 8, reinterpret_cast<uintptr_t>(table().data()));
    store(greeting, 16, 4, region_->rkey);
    store(greeting, 20, 4, 2);
    store(greeting, 24, 8, reinterpret_cast<uintptr_t>(buffer().data()));
    store(greeting, 32, 4, region_->rkey);
    store(greeting, 36, 4, buffer_size);
}

RawPeer::~RawPeer() {
    ibv_dereg_mr(region_);
    rdma_destroy_ep(id_);
}

int RawPeer::connect() {
    rdma_conn_param parameters{
        .private_data = greeting.data(), .private_data_len = 40, .retry_count = 7, .rnr_retry_count = 7};
    if (rdma_connect(id_, &parameters) != 0) {
        return errno;
    }
    std::memcpy(theirs_.data(), id_->event->param.conn.private_data, theirs_.size());
    return 0;
}

uint64_t RawPeer::theirs(size_t offset, size_t size) const {
    uint64_t value = 0;
    for (size_t i = 0; i < size; ++i) {
        value = value << 8 | theirs_[offset + i];
    }
    return value;
}

void RawPeer::send(uint32_t opcode, uint32_t value, std::string_view payload, uint64_t address,
                   uint32_t key) {
    payload.copy(&memory_[outgoing_at], payload.size());
    ibv_sge from{reinterpret_cast<uintptr_t>(&memory_[outgoing_at]), static_cast<uint32_t>(payload.size()),
                 region_->lkey};
    ibv_send_wr request{
        .sg_list = &from, .num_sge = payload.empty() ? 0 : 1, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM};
    request.imm_data = htonl(opcode << 29 | value);
    request.wr.rdma = {address, key};
    ibv_send_wr* refused = nullptr;
    assert_int_equal(ibv_post_send(id_->qp, &request, &refused), 0);
    next_completion(id_->send_cq);
}

void RawPeer::send_data(std::string_view bytes) {
    send(0, static_cast<uint32_t>(bytes.size()), bytes, theirs(24, 8) + sent_,
         static_cast<uint32_t>(theirs(32, 4)));
    sent_ += bytes.size();
}

void RawPeer::send_to_table(uint32_t opcode, uint32_t value, size_t offset, std::string_view entry) {
    send(opcode, value, entry, theirs(8, 8) + offset, static_cast<uint32_t>(theirs(16, 4)));
}

uint32_t RawPeer::receive(uint32_t opcode) {
    for (;;) {
        const ibv_wc completion = next_completion(id_->recv_cq);
        assert_int_equal(completion.status, IBV_WC_SUCCESS);
        if (ntohl(completion.imm_data) >> 29 == opcode) {
            return ntohl(completion.imm_data) & 0x1fffffff;
        }
    }
}

}  // namespace hawser::test
