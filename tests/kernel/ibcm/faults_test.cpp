// Lost packets, and peers, services, addresses and devices that go away.
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <set>
#include <thread>

#include "common/kernel/ibcmd_socket.hpp"
#include "kernel/ibcm/rig.hpp"
#include "support/netem.hpp"

using namespace hawser::test;

namespace {

void expect_rejection(const Program& program, ib_cm_rej_reason reason) {
    assert_int_equal(program.expect(IB_CM_REJ_RECEIVED)->param.rej_rcvd.reason, reason);
}

// Runs the steps in a process of its own, which then waits to be killed.
struct Doomed {
    Doomed(Side side, const std::function<void(Program&, const Baton&)>& steps)
        : child{[&] {
              Program program{side};
              steps(program, progress);
              progress.post();
              pause();
          }} {}

    void kill_when_done() {
        progress.wait();
        child.kill();
    }

    Baton progress;
    Child child;
};

// Answers whatever has come; says whether anything had.
bool answer_event(const Program& program, std::set<ib_cm_id*>& established, std::set<ib_cm_id*>& closed) {
    ib_cm_event* raw = nullptr;
    if (ib_cm_get_event_timed(program.device, 1, &raw) != 0) {
        return false;
    }
    const CmEvent event{raw};
    if (event->event == IB_CM_REQ_RECEIVED) {
        accept_request(event->cm_id);
    } else if (event->event == IB_CM_REP_RECEIVED || event->event == IB_CM_RTU_RECEIVED) {
        assert_ok(event->event == IB_CM_REP_RECEIVED ? ib_cm_send_rtu(event->cm_id, nullptr, 0) : 0);
        established.insert(event->cm_id);
    } else if (event->event == IB_CM_DREQ_RECEIVED || event->event == IB_CM_DREP_RECEIVED) {
        assert_ok(event->event == IB_CM_DREQ_RECEIVED ? ib_cm_send_drep(event->cm_id, nullptr, 0) : 0);
        closed.insert(event->cm_id);
    } else {
        assert_int_equal(event->event, IB_CM_TIMEWAIT_EXIT);
    }
    return true;
}

void connect_and_disconnect_many(Rig& rig, uint8_t timeout) {
    constexpr size_t count = 40;
    std::vector<ib_cm_id*> actives;
    for (size_t index = 0; index < count; ++index) {
        ib_cm_req_param param = rig.client.request();
        param.remote_cm_response_timeout = param.local_cm_response_timeout = timeout;
        param.max_cm_retries = 15;
        assert_ok(ib_cm_send_req(actives.emplace_back(rig.client.create()), &param));
    }
    std::set<ib_cm_id*> established;
    std::set<ib_cm_id*> closed;
    const auto run_until_all_are_in = [&](const std::set<ib_cm_id*>& ids) {
        while (ids.size() < 2 * count) {
            answer_event(rig.server, established, closed);
            answer_event(rig.client, established, closed);
        }
    };
    run_until_all_are_in(established);
    for (ib_cm_id* id : actives) {
        assert_ok(ib_cm_send_dreq(id, nullptr, 0));
    }
    run_until_all_are_in(closed);
}

// The server starts every exchange that awaits an answer, after `silence` has seen to it that none comes.
void expect_every_exchange_to_time_out(Rig& rig, const std::function<void()>& silence) {
    constexpr uint8_t half_a_second = 17;
    std::vector<ib_cm_id*> ids;
    for (const bool established : {false, true, true}) {
        ib_cm_req_param param = rig.client.request();
        param.local_cm_response_timeout = half_a_second;
        param.max_cm_retries = 2;
        assert_ok(ib_cm_send_req(rig.client.create(), &param));
        ids.push_back(rig.server.expect(IB_CM_REQ_RECEIVED)->cm_id);
        if (established) {
            accept_request(ids.back());
            assert_ok(ib_cm_send_rtu(rig.client.expect(IB_CM_REP_RECEIVED)->cm_id, nullptr, 0));
            rig.server.expect(IB_CM_RTU_RECEIVED);
        }
    }
    silence();
    const Stopwatch watch;
    accept_request(ids[0]);
    assert_ok(ib_cm_send_lap(ids[1], &rig.server.path, nullptr, 0));
    assert_ok(ib_cm_send_dreq(ids[2], nullptr, 0));
    ib_cm_req_param request = rig.server.request();
    request.remote_cm_response_timeout = half_a_second;
    assert_ok(ib_cm_send_req(rig.server.create(), &request));
    ib_cm_sidr_req_param lookup{&rig.server.path, htobe64(test_service), 500};
    assert_ok(ib_cm_send_sidr_req(rig.server.create(), &lookup));
    std::set<ib_cm_event_type> due{IB_CM_REP_ERROR, IB_CM_LAP_ERROR, IB_CM_DREQ_ERROR, IB_CM_REQ_ERROR,
                                   IB_CM_SIDR_REQ_ERROR};
    while (!due.empty()) {
        assert_int_equal(due.erase(rig.server.next()->event), 1);
    }
    assert_in_range(watch.milliseconds(), 1500, 10000);
}

void expect_a_new_client_to_reach(const Program& server) {
    Program client{Side::b};
    client.send_request();
    accept_request(server.expect(IB_CM_REQ_RECEIVED)->cm_id);
    client.expect(IB_CM_REP_RECEIVED);
}

void open_behind_a_full_backlog_amid_signals() {
    const sockaddr_un address = *hawser::kernel::ibcmd_socket_address(device_name(Side::b));
    const auto* name = reinterpret_cast<const sockaddr*>(&address);
    const int deaf_service = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    unlink(address.sun_path);
    assert_ok(bind(deaf_service, name, sizeof address));
    assert_ok(listen(deaf_service, 0));
    assert_ok(connect(socket(AF_UNIX, SOCK_SEQPACKET, 0), name, sizeof address));
    ibv_context* verbs = open_verbs(Side::b);
    signal(SIGALRM, [](int) {});
    ualarm(300000, 300000);
    assert_null(ib_cm_open_device(verbs));
    assert_int_equal(errno, ETIMEDOUT);
    unlink(address.sun_path);
    _exit(0);
}

int source_gid_index(ib_cm_id* id) {
    ibv_qp_attr attr{.qp_state = IBV_QPS_RTR};
    int mask = 0;
    assert_ok(ib_cm_init_qp_attr(id, &attr, &mask));
    return attr.ah_attr.grh.sgid_index;
}

}  // namespace

TEST_WITHIN(connections_complete_when_a_fifth_of_packets_are_lost, 120) {
    Rig rig;
    const Netem loss{"loss 20%"};
    connect_and_disconnect_many(rig, 16);
    assert_true(rig.service_a.counter("received") < rig.service_b.counter("sent"));
}

TEST(connections_complete_when_packets_are_late_reordered_and_doubled) {
    Rig rig;
    const Netem disorder{"delay 30ms 20ms reorder 25% duplicate 30%"};
    connect_and_disconnect_many(rig, 20);
    assert_true(
        eventually([&] { return rig.service_a.counter("received") > rig.service_b.counter("sent"); }));
}

TEST(every_exchange_times_out_on_a_cut_link) {
    Rig rig;
    std::optional<Netem> cut;
    expect_every_exchange_to_time_out(rig, [&] { cut.emplace("loss 100%"); });
    cut.reset();
    expect_a_new_client_to_reach(rig.server);
}

TEST(every_exchange_times_out_when_the_peers_service_is_stopped) {
    Rig rig;
    expect_every_exchange_to_time_out(rig, [&] { rig.service_b.stop(); });
    rig.service_b.process().signal(SIGCONT);
    expect_a_new_client_to_reach(rig.server);
}

TEST(a_connection_follows_an_address_that_is_removed_and_added_again) {
    Rig rig;
    const auto address = [](const std::string& change) { shell("ip address " + change + "/24 dev veth1"); };
    address("add 192.0.2.78");
    shell("ip neigh replace 192.0.2.78 lladdr $(cat /sys/class/net/veth1/address) dev veth0");
    rig.client.path.sgid = gid_of("192.0.2.78");
    ib_cm_id* probe = rig.client.create();
    ib_cm_req_param unwanted = rig.client.request(test_service + 1);
    assert_true(eventually([&] { return ib_cm_send_req(probe, &unwanted) == 0; }));
    expect_rejection(rig.client, IB_CM_REJ_INVALID_SERVICE_ID);
    const Rig::Ends ends = rig.connect();
    const int first_index = source_gid_index(ends.active);

    address("del 192.0.2.78");
    assert_true(eventually([&] { return source_gid_index(ends.active) != first_index; }));
    assert_errno(ib_cm_send_req(probe, &unwanted), EINVAL);
    const int missing = source_gid_index(ends.active);
    address("add 192.0.2.79");  // takes the free index
    address("add 192.0.2.78");
    assert_true(eventually([&] { return source_gid_index(ends.active) != missing; }));
    ibv_gid source{};
    assert_ok(ibv_query_gid(rig.client.verbs, 1, source_gid_index(ends.active), &source));
    assert_memory_equal(&source, &rig.client.path.sgid, sizeof source);

    address("del 192.0.2.79");
    assert_ok(ib_cm_send_dreq(ends.active, nullptr, 0));
    rig.server.expect(IB_CM_DREQ_RECEIVED);
    assert_ok(ib_cm_send_drep(ends.passive, nullptr, 0));
    rig.client.expect(IB_CM_DREP_RECEIVED);
    address("del 192.0.2.78");
}

TEST(removing_the_device_ends_every_wait_and_it_can_be_added_again) {
    const Ibcmd service_b{Side::b};
    Ibcmd doomed{Side::a};
    std::optional<Program> server{Side::a};
    ib_cm_id* listener = server->listen();
    std::thread remover{[] { shell("rdma link delete rxe0"); }};
    ib_cm_event* event = nullptr;
    assert_errno(ib_cm_get_event(server->device, &event), ECONNRESET);
    assert_ok(ib_cm_destroy_id(listener));
    server.reset();  // the removal waits for this
    remover.join();
    doomed.process().kill();

    shell("rdma link add rxe0 type rxe netdev veth0");
    const Ibcmd service_a{Side::a};
    const Program successor{Side::a};
    successor.listen();
    expect_a_new_client_to_reach(successor);
}

TEST(a_client_killed_at_any_step_is_torn_down) {
    Rig rig;
    for (int steps = 1; steps <= 4; ++steps) {
        Doomed client{Side::b, [&](Program& program, const Baton&) {
                          ib_cm_id* id = program.send_request();
                          if (steps >= 2) {
                              program.expect(IB_CM_REP_RECEIVED);
                          }
                          assert_ok(steps >= 3 ? ib_cm_send_rtu(id, nullptr, 0) : 0);
                          if (steps >= 4) {
                              program.expect(IB_CM_DREQ_RECEIVED);
                          }
                      }};
        ib_cm_id* passive = rig.server.expect(IB_CM_REQ_RECEIVED)->cm_id;
        if (steps >= 2) {
            accept_request(passive);
        }
        if (steps >= 3) {
            rig.server.expect(IB_CM_RTU_RECEIVED);
        }
        assert_ok(steps >= 4 ? ib_cm_send_dreq(passive, nullptr, 0) : 0);
        client.kill_when_done();
        if (steps <= 2) {
            expect_rejection(rig.server, steps == 1 ? IB_CM_REJ_TIMEOUT : IB_CM_REJ_CONSUMER_DEFINED);
        } else {
            rig.server.expect(steps == 3 ? IB_CM_DREQ_RECEIVED : IB_CM_DREP_RECEIVED);
        }
        assert_ok(ib_cm_destroy_id(passive));
    }
}

TEST(a_server_killed_at_any_step_is_torn_down) {
    Rig rig;
    for (int steps = 1; steps <= 4; ++steps) {
        Doomed server{Side::a, [&](Program& program, const Baton& progress) {
                          program.listen(test_service + steps);
                          progress.post();
                          assert_true(program.readable(30000));
                          ib_cm_id* id = steps >= 2 ? program.expect(IB_CM_REQ_RECEIVED)->cm_id : nullptr;
                          if (steps >= 3) {
                              accept_request(id);
                          }
                          if (steps >= 4) {
                              program.expect(IB_CM_RTU_RECEIVED);
                          }
                      }};
        server.progress.wait();
        ib_cm_id* active = rig.client.send_request(test_service + steps);
        if (steps >= 3) {
            rig.client.expect(IB_CM_REP_RECEIVED);
        }
        assert_ok(steps >= 4 ? ib_cm_send_rtu(active, nullptr, 0) : 0);
        server.kill_when_done();
        if (steps <= 3) {
            expect_rejection(rig.client, IB_CM_REJ_CONSUMER_DEFINED);
        } else {
            rig.client.expect(IB_CM_DREQ_RECEIVED);
        }
        assert_ok(ib_cm_destroy_id(active));
    }
}

TEST(a_killed_service_gives_errors_and_can_be_replaced) {
    Rig rig;
    const int descriptors = open_descriptors();
    {
        Program program{Side::a};
        ib_cm_id* listener = program.listen(test_service + 1);
        ib_cm_id* active = rig.client.send_request(test_service + 1);
        CmEvent request = program.expect(IB_CM_REQ_RECEIVED);
        std::thread waiter{[&] {
            ib_cm_event* event = nullptr;
            assert_errno(ib_cm_get_event(program.device, &event), ECONNRESET);
        }};
        rig.service_a.process().kill();
        waiter.join();
        assert_true(rig.server.readable());
        assert_errno(ib_cm_send_mra(request->cm_id, 20, nullptr, 0), ECONNRESET);
        assert_ok(ib_cm_destroy_id(request->cm_id));
        request.reset();
        assert_ok(ib_cm_destroy_id(listener));
        assert_ok(ib_cm_destroy_id(active));
        assert_null(ib_cm_open_device(program.verbs));
        assert_int_equal(errno, ENODEV);
    }
    assert_int_equal(open_descriptors(), descriptors);
    const Ibcmd replacement{Side::a};
    const Program program{Side::a};
    program.listen();
    rig.client.send_request();
    program.expect(IB_CM_REQ_RECEIVED);
}

TEST(a_stopped_service_is_given_up_after_ten_seconds) {
    Ibcmd service{Side::a};
    const Program program{Side::a};
    ib_cm_id* id = program.create();
    service.stop();
    const Stopwatch watch;
    Child opener{open_behind_a_full_backlog_amid_signals};  // shares the ten seconds
    assert_errno(ib_cm_listen(id, htobe64(test_service), 0), ETIMEDOUT);
    opener.join();
    assert_in_range(watch.milliseconds(), 10000, 20000);
    ib_cm_event* event = nullptr;
    assert_errno(ib_cm_get_event(program.device, &event), ECONNRESET);
    service.process().signal(SIGCONT);
    assert_true(eventually([&] { return service.counter("ids") == 0; }));
}

TEST(a_service_that_is_told_to_stop_disconnects_its_peers) {
    Rig rig;
    const Rig::Ends ends = rig.connect();
    rig.service_a.terminate();
    assert_ptr_equal(rig.client.expect(IB_CM_DREQ_RECEIVED)->cm_id, ends.active);
}

TEST(a_connection_that_the_peer_forgot_is_found_stale) {
    Rig rig;
    const Rig::Ends ends = rig.connect();
    ibv_qp_attr attr{.qp_state = IBV_QPS_RTR};
    int mask = 0;
    assert_ok(ib_cm_init_qp_attr(ends.passive, &attr, &mask));
    rig.service_b.process().kill();

    const Ibcmd restarted{Side::b};
    Program client{Side::b};
    ib_cm_req_param param = client.request();
    param.qp_num = attr.dest_qp_num;
    ib_cm_id* id = client.create();
    assert_ok(ib_cm_send_req(id, &param));
    expect_rejection(client, IB_CM_REJ_STALE_CONN);
    assert_ptr_equal(rig.server.expect(IB_CM_DREP_RECEIVED)->cm_id, ends.passive);
    client.expect(IB_CM_TIMEWAIT_EXIT);
    assert_ok(ib_cm_send_req(id, &param));
    rig.server.expect(IB_CM_REQ_RECEIVED);
}
