// Lost packets, and peers and services that die.
#include <unistd.h>

#include <csignal>
#include <set>
#include <thread>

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

}  // namespace

TEST_WITHIN(connections_complete_when_a_fifth_of_packets_are_lost, 120) {
    constexpr size_t count = 40;
    Rig rig;
    const Netem loss{"loss 20%"};
    std::vector<ib_cm_id*> actives;
    for (size_t index = 0; index < count; ++index) {
        ib_cm_req_param param = rig.client.request();
        param.remote_cm_response_timeout = param.local_cm_response_timeout = 16;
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
    assert_true(rig.service_a.counter("received") < rig.service_b.counter("sent"));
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
    assert_errno(ib_cm_listen(id, htobe64(test_service), 0), ETIMEDOUT);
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
