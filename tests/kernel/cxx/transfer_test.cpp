#include <poll.h>
#include <rdma/rdma_cma.h>

#include "cards/needs.hpp"
#include "kernel/cxx/fixtures.hpp"
#include "support/sigpipe.hpp"

using namespace hawser;
using namespace hawser::test;

TEST(sends_arrive_in_order_and_close_waits_for_them) {
    for (const auto spin : {0us, 200us}) {
        Loop loop;
        loop.spin_for(spin);
        Pair pair{loop, Options{}.source(address_b())};
        const Memory in = *pair.server.allocate(300);
        const Memory out = *pair.client.allocate(100);
        Operation<size_t> receives[] = {pair.server.receive(in.slice(0, 100), plenty),
                                        pair.server.receive(in.slice(100, 100), plenty),
                                        pair.server.receive(in.slice(200, 100), plenty)};
        Operation<> sends[] = {pair.client.send(fill(out, "first"), plenty), pair.client.send({}, plenty)};
        pair.client.close(plenty).get();
        assert_true(sends[0].wait() && sends[1].wait());
        assert_true(in.slice(0, receives[0].get()).chars() == "first");
        assert_int_equal(receives[1].get(), 0);
        expect_error(receives[2].wait(), std::errc::connection_reset, "closed the connection");
        expect_error(pair.client.send(out, plenty).wait(), std::errc::not_connected);
    }
}

TEST(reads_and_writes_reach_only_what_was_offered) {
    Loop loop;
    Pair pair{loop};
    const Memory offered = *pair.server.allocate(100, RemoteAccess::read_write);
    const Memory read_only = *pair.server.allocate(100, RemoteAccess::read);
    std::array<std::byte, 100> own{};
    const Memory local = *pair.client.device()->register_memory(own, RemoteAccess::write);
    pair.client.write(fill(local, "written"), offered.remote(), plenty).get();
    pair.client.read(local.slice(50, 7), offered.remote(), plenty).get();
    assert_true(local.slice(50, 7).chars() == "written");
    auto refused = pair.client.write(local, read_only.remote(), plenty);
    if (!on_iwarp()) {  // where a write completes before the peer has seen it
        expect_error(refused.wait(), std::errc::permission_denied, "does not offer");
    }
    assert_true(pair.server.closed(plenty).ready_within(plenty));
    assert_true(read_only.data()[0] == std::byte{});
}

// A dying process gets there, when its regions go before its QP.
TEST(a_send_into_memory_that_has_gone_is_a_reset) {
    allow_deregistering_memory_in_use();
    Loop loop;
    Pair pair{loop};
    const Memory out = *pair.client.allocate(100);
    {
        const Memory in = *pair.server.allocate(100);
        ibv_sge entry{reinterpret_cast<uintptr_t>(in.data()), 100, in.native()->lkey};
        ibv_recv_wr request{.wr_id = 42, .sg_list = &entry, .num_sge = 1};
        ibv_recv_wr* refused = nullptr;
        assert_int_equal(ibv_post_recv(pair.server.native_qp(), &request, &refused), 0);
    }
    auto sending = pair.client.send(out, plenty);
    if (!on_iwarp()) {  // where a send completes before the peer has seen it
        expect_error(sending.wait(), std::errc::connection_reset, "could not take it");
    }
    assert_true(pair.client.closed(plenty).ready_within(plenty));
}

TEST(a_deadline_takes_the_buffer_back_and_ready_within_does_not) {
    Loop loop;
    Pair pair{loop, {}, Options{}.receive_depth(2)};
    const Memory in = *pair.server.allocate(100);
    auto patient = pair.server.receive(in, forever);
    assert_false(patient.ready_within(20ms));
    assert_true(pair.server.is_open());
    auto hurried = pair.server.receive(in, 50ms);
    expect_error(pair.server.receive(in, plenty).wait(), std::errc::no_buffer_space, "queue is full");
    expect_error(hurried.wait(), std::errc::timed_out, "now closed");
    assert_null(pair.server.native_qp());
    expect_error(patient.wait(), std::errc::connection_aborted, "unfinished receive");
    pair.client.closed(plenty).get();
}

TEST(receives_can_be_posted_before_the_peer_can_send) {
    Loop loop;
    const std::string address = fresh_address();
    Listener listener = listen(loop, address, plenty).get();
    Memory client_memory;
    Operation<size_t> reply;
    auto connecting =
        connect(loop, address, plenty, Options{}.rnr_retry_count(0).before_connect([&](Connection& early) {
            client_memory = *early.allocate(100);
            reply = early.receive(client_memory.slice(50), plenty);
            expect_error(reply.wait(), std::errc::resource_deadlock_would_occur, "hook");
            return Result<>{};
        }));
    Connection server = *listener.next(plenty).get().prepare(Options{}.rnr_retry_count(0));
    const Memory server_memory = *server.allocate(100);
    auto question = server.receive(server_memory, plenty);
    expect_error(server.send(server_memory, plenty).wait(), std::errc::not_connected);
    server.accept(plenty).get();
    Connection client = connecting.get();
    client.send(fill(client_memory, "ping"), plenty).get();
    server.send(server_memory.slice(0, question.get()), plenty).get();
    assert_true(client_memory.slice(50, reply.get()).chars() == "ping");

    const auto throwing =
        Options{}.before_connect([](Connection&) -> Result<> { throw std::runtime_error{"no"}; });
    expect_error(connect(loop, address, plenty, throwing).wait(), std::errc::operation_canceled,
                 "a hook threw: no");
}

TEST(own_work_requests_complete_through_a_foreign_loop) {
    Loop loop;
    Pair pair{loop};
    const Memory memory = *pair.server.allocate(100);
    ibv_sge entry{reinterpret_cast<uintptr_t>(memory.data()), 100, memory.native()->lkey};
    ibv_recv_wr request{.wr_id = 42, .sg_list = &entry, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    assert_int_equal(ibv_post_recv(pair.server.native_qp(), &request, &refused), 0);
    pollfd ready{loop.fd(), POLLIN};
    loop.process();

    std::optional<ibv_wc> done;
    pair.server.next_completion(plenty).then([&](const Result<ibv_wc>& completion) { done = *completion; });
    auto sending = pair.client.send(memory.slice(90), plenty);
    while (!done) {
        assert_int_equal(poll(&ready, 1, 10'000), 1);
        loop.process();
    }
    assert_true(done->wr_id == 42 && done->byte_len == 10 && done->status == IBV_WC_SUCCESS);
}

TEST(a_qp_can_have_the_programs_own_cq_and_a_private_domain) {
    Loop loop;
    ibv_cq* cq = nullptr;
    {
        Pair pair{loop, Options{}.private_domain(true).customize_qp([&](ibv_context* context,
                                                                        ibv_qp_init_attr& wanted) {
                      wanted.send_cq = wanted.recv_cq = cq = ibv_create_cq(context, 64, nullptr, nullptr, 0);
                  })};
        assert_true(pair.client.native_qp()->send_cq == cq);
        assert_true(pair.client.device()->native_pd() != pair.server.device()->native_pd());
        assert_true(Device::open(pair.server.device()->name())->native_pd() ==
                    pair.server.device()->native_pd());
        expect_error(pair.client.send({}, plenty).wait(), std::errc::operation_not_supported, "own queues");
    }
    assert_int_equal(ibv_destroy_cq(cq), 0);
    expect_error(Device::open("none"), std::errc::no_such_device, "no device named \"none\"");
}

TEST(a_close_before_the_client_has_confirmed_the_accept_reaches_it) {
    Loop loop;
    Listener listener = listen(loop, fresh_address(), plenty).get();
    auto connecting = connect(loop, listener.local_address().to_string(), plenty);
    Connection server = *listener.next(plenty).get().prepare();
    const auto accepting = server.accept(plenty);
    server.close(plenty).get();
    connecting.get().closed(plenty).get();
}

TEST(a_transfer_longer_than_the_port_takes_is_refused_and_harms_nothing) {
    Loop loop;
    Pair pair{loop};
    const rdma_cm_id& id = *pair.client.native_id();
    ibv_port_attr port{};
    assert_int_equal(ibv_query_port(id.verbs, id.port_num, &port), 0);
    const size_t most = std::min<size_t>(port.max_msg_sz, INT32_MAX);
    const Memory memory = *pair.client.allocate(100);
    const Slice too_long{{memory.data(), most + 1}, memory.native()->lkey};
    const std::string words = "allows " + std::to_string(most);
    expect_error(pair.client.send(too_long, plenty).wait(), std::errc::message_size, words);
    expect_error(pair.client.write(too_long, {}, plenty).wait(), std::errc::message_size, words);
    expect_error(pair.client.read(too_long, {}, plenty).wait(), std::errc::message_size, words);
    auto receiving = pair.server.receive(memory.slice(50), plenty);
    pair.client.send(fill(memory, "alive"), plenty).get();
    assert_int_equal(receiving.get(), 5);
}

TEST(a_read_where_none_was_agreed_is_refused_instead_of_stalling) {
    Loop loop;
    const Options none = Options{}.read_depth(0);
    Pair pairs[] = {Pair{loop, none}, Pair{loop, {}, none}};
    const Memory memory = *pairs[0].client.allocate(100, RemoteAccess::read_write);
    for (Connection* end : {&pairs[0].client, &pairs[0].server, &pairs[1].server, &pairs[1].client}) {
        if (!on_iwarp() || end != &pairs[1].client) {  // where the client doesn't learn the server's choice
            expect_error(end->read(memory, memory.remote(), plenty).wait(),
                         std::errc::operation_not_supported, "without RDMA reads");
        }
    }
}

TEST(by_default_only_soft_iwarp_gets_short_payloads_inline) {
    need_the_guest();
    const size_t most_inline = on_iwarp() ? 24 : 0;  // a modelled card keeps the vendor beneath it
    Loop loop;
    Pair pair{loop};
    ibv_context* device = pair.client.native_qp()->context;
    static const auto device_post_send = device->ops.post_send;
    static bool was_inline;
    device->ops.post_send = [](ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
        was_inline = (request->send_flags & IBV_SEND_INLINE) != 0;
        return device_post_send(qp, request, refused);
    };
    const Memory memory = *pair.client.allocate(200);
    for (const size_t size : {1, 24, 25}) {
        auto receiving = pair.server.receive(memory.slice(100), plenty);
        auto sending = pair.client.send(memory.slice(0, size), plenty);
        assert_true(was_inline == (size <= most_inline));
        sending.get();
        assert_int_equal(receiving.get(), size);
    }
}

TEST(a_send_on_soft_iwarp_raises_no_signal) {
    Loop loop;
    Pair pair{loop};
    const SigpipeInPosts posts{pair.client.native_qp()->context};
    const Memory memory = *pair.client.allocate(200);
    auto receiving = pair.server.receive(memory.slice(100), plenty);
    pair.client.send(memory.slice(0, 100), plenty).get();
    assert_int_equal(receiving.get(), 100);
    SigpipeInPosts::assert_none_arrived();
}

TEST(a_send_is_inline_only_if_the_qp_has_room_for_it) {
    Loop loop;
    const auto no_room = [](ibv_context*, ibv_qp_init_attr& wanted) { wanted.cap.max_inline_data = 0; };
    Pair pair{loop, Options{}.inline_size(400).customize_qp(no_room)};
    const Memory memory = *pair.client.allocate(800);
    auto receiving = pair.server.receive(memory.slice(400), plenty);
    pair.client.send(memory.slice(0, 400), plenty).get();
    assert_int_equal(receiving.get(), 400);
}
