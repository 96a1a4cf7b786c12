// libibcm's flows, with each allocation and each call on the service's sockets failing in turn.
#undef _FORTIFY_SOURCE  // its inline recv() and poll() would clash with those below

#include <dlfcn.h>
#include <poll.h>
#include <sys/socket.h>

#include "faults/injector.hpp"
#include "kernel/ibcm/rig.hpp"

using namespace hawser::test;

#define FAILING_SOCKET_CALL(type, name, parameters, arguments)                                  \
    extern "C" type name parameters {                                                           \
        static const auto next = reinterpret_cast<type(*) parameters>(dlsym(RTLD_NEXT, #name)); \
        return call_should_fail(#name) ? -1 : next arguments;                                   \
    }

// clang-format off
FAILING_SOCKET_CALL(int, socket, (int d, int t, int p), (d, t, p))
FAILING_SOCKET_CALL(int, setsockopt, (int s, int l, int o, const void* v, socklen_t n), (s, l, o, v, n))
FAILING_SOCKET_CALL(int, connect, (int s, const sockaddr* a, socklen_t n), (s, a, n))
FAILING_SOCKET_CALL(int, poll, (pollfd* p, nfds_t n, int t), (p, n, t))
FAILING_SOCKET_CALL(ssize_t, send, (int s, const void* b, size_t n, int f), (s, b, n, f))
FAILING_SOCKET_CALL(ssize_t, recv, (int s, void* b, size_t n, int f), (s, b, n, f))
FAILING_SOCKET_CALL(ssize_t, recvmsg, (int s, msghdr* m, int f), (s, m, f))
// clang-format on

namespace {

// A client and a server on one device. Its steps do nothing once one has failed.
class IbcmFlow {
public:
    explicit IbcmFlow(ibv_context* verbs) {
        run([&] { return (server = ib_cm_open_device(verbs)) != nullptr ? 0 : -1; });
        run([&] { return (client = ib_cm_open_device(verbs)) != nullptr ? 0 : -1; });
        run([&] { return ib_cm_create_id(server, &listener, nullptr); });
        run([&] { return ib_cm_listen(listener, IB_CM_ASSIGN_SERVICE_ID, 0); });
        run([&] { return ib_cm_attr_id(listener, &service); });
        run([&] { return ib_cm_create_id(client, &active, nullptr); });
    }

    // Destroying must work whatever has failed, before or during it.
    ~IbcmFlow() {
        for (ib_cm_id* id : {passive, active, listener}) {
            assert_ok(id != nullptr ? ib_cm_destroy_id(id) : 0);
        }
        ib_cm_close_device(client);
        ib_cm_close_device(server);
    }

    template <class Call>
    void run(const Call& call) {
        if (error == 0 && call() != 0) {
            error = errno;
        }
    }

    void expect(ib_cm_device* device, ib_cm_event_type type) {
        ib_cm_event* got = nullptr;
        run([&] {
            return device == server ? ib_cm_get_event(device, &got)
                                    : ib_cm_get_event_timed(device, 30000, &got);
        });
        if (const CmEvent event{got}; event) {
            assert_int_equal(event->event, type);
            passive = device == server ? event->cm_id : passive;
            run([&] { return ib_cm_query_state(event->cm_id, nullptr, nullptr); });
        }
    }

    int error = 0;
    ib_cm_device* server = nullptr;
    ib_cm_device* client = nullptr;
    ib_cm_id* listener = nullptr;
    ib_cm_id* active = nullptr;
    ib_cm_id* passive = nullptr;
    ib_cm_attr_param service{};
};

int connect_and_disconnect(Program& model) {
    IbcmFlow flow{model.verbs};
    ib_cm_req_param req = model.request(be64toh(flow.service.service_id));
    ib_cm_rep_param rep{.qp_num = fresh_qpn()};
    ibv_qp_attr attributes{.qp_state = IBV_QPS_RTR};
    int mask = 0;
    flow.run([&] { return ib_cm_send_req(flow.active, &req); });
    flow.expect(flow.server, IB_CM_REQ_RECEIVED);
    flow.run([&] { return ib_cm_init_qp_attr(flow.passive, &attributes, &mask); });
    flow.run([&] { return ib_cm_send_rep(flow.passive, &rep); });
    flow.expect(flow.client, IB_CM_REP_RECEIVED);
    flow.run([&] { return ib_cm_send_rtu(flow.active, nullptr, 0); });
    flow.expect(flow.server, IB_CM_RTU_RECEIVED);
    flow.run([&] { return ib_cm_send_dreq(flow.passive, nullptr, 0); });
    flow.expect(flow.client, IB_CM_DREQ_RECEIVED);
    flow.run([&] { return ib_cm_send_drep(flow.active, nullptr, 0); });
    flow.expect(flow.server, IB_CM_DREP_RECEIVED);
    return flow.error;
}

int look_up_a_service(Program& model) {
    IbcmFlow flow{model.verbs};
    ib_cm_sidr_req_param req{&model.path, flow.service.service_id, 20000};
    ib_cm_sidr_rep_param rep{};
    flow.run([&] { return ib_cm_send_sidr_req(flow.active, &req); });
    flow.expect(flow.server, IB_CM_SIDR_REQ_RECEIVED);
    flow.run([&] { return ib_cm_send_sidr_rep(flow.passive, &rep); });
    flow.expect(flow.client, IB_CM_SIDR_REP_RECEIVED);
    return flow.error;
}

// As it ends, `service` checks that it was left holding nothing.
void fail_each_ibcm_call(int (*flow)(Program&)) {
    const Ibcmd service{Side::a, "--private-class"};
    Program model{Side::a};
    model.path.dgid = model.path.sgid;
    model.path.packet_life_time = 24;  // no time-wait ends within a flow
    fail_each_call([&] { return flow(model); }, {ECONNRESET});
}

}  // namespace

TEST_WITHIN(each_call_fails_while_connecting, 120) {
    fail_each_ibcm_call(connect_and_disconnect);
}

TEST_WITHIN(each_call_fails_during_sidr, 120) {
    fail_each_ibcm_call(look_up_a_service);
}
