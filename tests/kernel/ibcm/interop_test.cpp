// libibcm on rxe0 against the kernel's CM on rxe1, which Debian's programs drive.
#include <unistd.h>

#include <array>
#include <cstring>

#include "kernel/ibcm/rig.hpp"

using namespace hawser::test;

namespace {

constexpr uint64_t tcp_space = 0x01060000;
constexpr uint64_t udp_space = 0x01110000;
constexpr uint16_t udaddy_port = 7174;
constexpr uint32_t udp_qkey = 0x01234567;
constexpr uint32_t own_psn = 0x4321;

// What rdma_cm expects at the start of a request's private data.
std::array<uint8_t, 36> rdma_cm_header(const ibv_sa_path_rec& path) {
    std::array<uint8_t, 36> header{0, 0x40, 0x30, 0x39};
    memcpy(&header[16], &path.sgid.raw[12], 4);
    memcpy(&header[32], &path.dgid.raw[12], 4);
    return header;
}

Child run(const std::string& command) {
    return Child{[&] { assert_ok(execl("/bin/sh", "sh", "-c", ("exec " + command).c_str(), nullptr)); }};
}

void await_kernel_listener(uint16_t port) {
    const std::string listing =
        "rdma resource show cm_id | grep -c 'LISTEN.*:" + std::to_string(port) + "' || true";
    assert_true(eventually([&] { return shell(listing) != "0\n"; }, std::chrono::seconds{30}));
}

struct QueuePair {
    QueuePair(ibv_context* verbs, ibv_qp_type type)
        : pd(ibv_alloc_pd(verbs)),
          mr(ibv_reg_mr(pd, this, sizeof *this, int{IBV_ACCESS_LOCAL_WRITE})),
          sends(ibv_create_cq(verbs, 4, nullptr, nullptr, 0)),
          receives(ibv_create_cq(verbs, 4, nullptr, nullptr, 0)) {
        ibv_qp_init_attr wanted{nullptr, sends, receives, nullptr, {2, 2, 1, 1, 0}, type, 1};
        qp = ibv_create_qp(pd, &wanted);
        assert_non_null(qp);
    }
    ~QueuePair() {
        ibv_destroy_qp(qp);
        ibv_destroy_cq(sends);
        ibv_destroy_cq(receives);
        ibv_dereg_mr(mr);
        ibv_dealloc_pd(pd);
    }

    void connect(ib_cm_id* id) {
        for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
            ibv_qp_attr attr{.qp_state = state};
            int mask = 0;
            assert_ok(ib_cm_init_qp_attr(id, &attr, &mask));
            attr.rq_psn = own_psn;
            assert_int_equal(ibv_modify_qp(qp, &attr, mask), 0);
        }
        post_receive();
    }

    void ready_for_datagrams() {
        ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .qkey = udp_qkey, .port_num = 1};
        assert_int_equal(
            ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY), 0);
        attr.qp_state = IBV_QPS_RTR;
        assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE), 0);
        attr.qp_state = IBV_QPS_RTS;
        assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN), 0);
        post_receive();
    }

    void post_receive() {
        ibv_sge part{reinterpret_cast<uintptr_t>(inbox), sizeof inbox, mr->lkey};
        ibv_recv_wr request{0, nullptr, &part, 1};
        ibv_recv_wr* refused = nullptr;
        assert_int_equal(ibv_post_recv(qp, &request, &refused), 0);
    }

    void perform(ibv_send_wr request, uint32_t size) {
        ibv_sge part{reinterpret_cast<uintptr_t>(outbox), size, mr->lkey};
        request.sg_list = &part;
        request.num_sge = 1;
        ibv_send_wr* refused = nullptr;
        assert_int_equal(ibv_post_send(qp, &request, &refused), 0);
        completion(sends);
    }

    static ibv_wc completion(ibv_cq* cq) {
        ibv_wc found{};
        assert_true(eventually([&] { return ibv_poll_cq(cq, 1, &found) == 1; }, std::chrono::seconds{30}));
        assert_int_equal(found.status, IBV_WC_SUCCESS);
        return found;
    }

    ibv_pd* pd;
    ibv_mr* mr;
    ibv_cq* sends;
    ibv_cq* receives;
    ibv_qp* qp;
    alignas(8) char inbox[256]{};
    char outbox[256]{};
};

// rping's client names a buffer, and waits to hear that the server has read or written it.
void serve_rping_step(QueuePair& pair, ibv_wr_opcode opcode) {
    struct {
        uint64_t address;
        uint32_t key, size;
    } buffer{};
    assert_int_equal(QueuePair::completion(pair.receives).byte_len, sizeof buffer);
    memcpy(&buffer, pair.inbox, sizeof buffer);
    pair.post_receive();
    ibv_send_wr transfer{.opcode = opcode};
    transfer.wr.rdma = {be64toh(buffer.address), be32toh(buffer.key)};
    pair.perform(transfer, be32toh(buffer.size));
    pair.perform({.opcode = IBV_WR_SEND}, sizeof buffer);
}

void send_datagram(QueuePair& pair, ibv_ah* handle, uint32_t qpn) {
    assert_non_null(handle);
    ibv_send_wr datagram{.opcode = IBV_WR_SEND_WITH_IMM};
    datagram.imm_data = htobe32(pair.qp->qp_num);  // where udaddy answers
    datagram.wr.ud = {handle, qpn, udp_qkey};
    pair.perform(datagram, 100);
    ibv_destroy_ah(handle);
}

}  // namespace

TEST(rping_exchanges_data_with_a_libibcm_server) {
    const Ibcmd service{Side::a};
    const Program server{Side::a};
    server.listen(tcp_space + 7001);
    Child client =
        run(std::string{"bash -c '. tests/support/check.sh; said=$(rping -c -V -C 2 -p 7001 -I "} +
            address_b() + " -a " + address_a() + R"( 2>&1) || rping_lost_only_its_own_race <<<"$said"')");

    const CmEvent request = server.expect(IB_CM_REQ_RECEIVED);
    assert_memory_equal(static_cast<uint8_t*>(request->private_data) + 32, &server.path.sgid.raw[12], 4);
    QueuePair pair{server.verbs, IBV_QPT_RC};
    pair.connect(request->cm_id);
    ib_cm_rep_param reply{pair.qp->qp_num, own_psn, nullptr, 0, 1, 1};
    reply.rnr_retry_count = 7;
    assert_ok(ib_cm_send_rep(request->cm_id, &reply));
    server.expect(IB_CM_RTU_RECEIVED);
    for (const char* text : {"rdma-ping-0: ABC", "rdma-ping-1: BCD"}) {
        serve_rping_step(pair, IBV_WR_RDMA_READ);
        assert_contains(pair.outbox, text);
        serve_rping_step(pair, IBV_WR_RDMA_WRITE);
    }
    server.expect(IB_CM_DREQ_RECEIVED);
    assert_ok(ib_cm_send_drep(request->cm_id, nullptr, 0));
    client.join();
}

TEST(a_libibcm_client_exchanges_data_with_rdma_server) {
    const Ibcmd service{Side::a};
    Program client{Side::a};
    Child server = run(std::string{"rdma_server -p 7002 -s "} + address_b());
    await_kernel_listener(7002);

    QueuePair pair{client.verbs, IBV_QPT_RC};
    auto header = rdma_cm_header(client.path);
    ib_cm_req_param request = client.request(tcp_space + 7002);
    request.qp_num = pair.qp->qp_num;
    request.starting_psn = own_psn;
    request.private_data = header.data();
    request.private_data_len = header.size();
    ib_cm_id* id = client.create();
    assert_ok(ib_cm_send_req(id, &request));
    client.expect(IB_CM_REP_RECEIVED);
    pair.connect(id);
    assert_ok(ib_cm_send_rtu(id, nullptr, 0));
    pair.perform({.opcode = IBV_WR_SEND}, 16);
    assert_int_equal(QueuePair::completion(pair.receives).byte_len, 16);
    client.expect(IB_CM_DREQ_RECEIVED);
    assert_ok(ib_cm_send_drep(id, nullptr, 0));
    server.join();
}

TEST(with_no_listener_each_side_rejects_with_reason_8) {
    const Ibcmd service{Side::a};
    Program client{Side::a};
    client.send_request(tcp_space + 7003);
    assert_int_equal(client.expect(IB_CM_REJ_RECEIVED)->param.rej_rcvd.reason, IB_CM_REJ_INVALID_SERVICE_ID);
    ib_cm_sidr_req_param lookup{&client.path, htobe64(udp_space + 7003), 20000};
    assert_ok(ib_cm_send_sidr_req(client.create(), &lookup));
    assert_int_equal(client.expect(IB_CM_SIDR_REP_RECEIVED)->param.sidr_rep_rcvd.status, IB_SIDR_UNSUPPORTED);

    assert_contains(
        shell(std::string{"! rping -c -C 1 -p 7003 -I "} + address_b() + " -a " + address_a() + " 2>&1"),
        "RDMA_CM_EVENT_REJECTED, error 8");
}

TEST(udaddy_finds_a_libibcm_server_by_sidr) {
    const Ibcmd service{Side::a};
    const Program server{Side::a};
    QueuePair pair{server.verbs, IBV_QPT_UD};
    pair.ready_for_datagrams();
    server.listen(udp_space + udaddy_port);
    Child client = run(std::string{"udaddy -C 1 -b "} + address_b() + " -s " + address_a());

    ib_cm_sidr_rep_param reply{pair.qp->qp_num, udp_qkey, IB_SIDR_SUCCESS};
    assert_ok(ib_cm_send_sidr_rep(server.expect(IB_CM_SIDR_REQ_RECEIVED)->cm_id, &reply));
    ibv_wc datagram = QueuePair::completion(pair.receives);
    send_datagram(pair, ibv_create_ah_from_wc(pair.pd, &datagram, reinterpret_cast<ibv_grh*>(pair.inbox), 1),
                  datagram.src_qp);
    client.join();
}

TEST(a_libibcm_client_finds_udaddy_by_sidr) {
    const Ibcmd service{Side::a};
    Program client{Side::a};
    QueuePair pair{client.verbs, IBV_QPT_UD};
    pair.ready_for_datagrams();
    Child server = run(std::string{"udaddy -C 1 -b "} + address_b());
    await_kernel_listener(udaddy_port);

    auto header = rdma_cm_header(client.path);
    ib_cm_sidr_req_param lookup{&client.path, htobe64(udp_space + udaddy_port), 20000, header.data(),
                                header.size()};
    assert_ok(ib_cm_send_sidr_req(client.create(), &lookup));
    const auto found = client.expect(IB_CM_SIDR_REP_RECEIVED)->param.sidr_rep_rcvd;
    assert_true(found.status == IB_SIDR_SUCCESS && found.qkey == udp_qkey);

    ibv_ah_attr address{.grh = {.dgid = client.path.dgid, .hop_limit = 64}, .is_global = 1, .port_num = 1};
    for (ibv_gid gid{}; memcmp(gid.raw, client.path.sgid.raw, sizeof gid.raw) != 0;) {
        assert_ok(ibv_query_gid(client.verbs, 1, ++address.grh.sgid_index, &gid));
    }
    send_datagram(pair, ibv_create_ah(pair.pd, &address), found.qpn);
    assert_int_equal(QueuePair::completion(pair.receives).byte_len, sizeof(ibv_grh) + 100);
    server.join();
}
