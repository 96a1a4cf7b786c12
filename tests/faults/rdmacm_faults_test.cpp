// The C API's flows, with each call failing in turn.
#include "faults/injector.hpp"
#include "kernel/rdmacm/fixtures.hpp"

using namespace hawser::test;

namespace {

// Steps that do nothing once one has failed.
class Steps {
public:
    template <class Call>
    void run(const Call& call) {
        if (error == 0 && call() != 0) {
            error = errno;
        }
    }

    ChannelOwner channel() {
        ChannelOwner made;
        run([&] { return made.reset(rdma_create_event_channel()), made ? 0 : -1; });
        return made;
    }

    IdOwner id(rdma_event_channel* channel, rdma_port_space space) {
        rdma_cm_id* made = nullptr;
        run([&] { return rdma_create_id(channel, &made, nullptr, space); });
        return IdOwner{made};
    }

    void qp(rdma_cm_id* id) {
        ibv_qp_init_attr attributes = small_qp(error == 0 ? id->qp_type : IBV_QPT_RC);
        run([&] { return rdma_create_qp(id, nullptr, &attributes); });
    }

    rdma_cm_id* event(rdma_event_channel* channel, rdma_cm_event_type type) {
        rdma_cm_event* got = nullptr;
        run([&] { return rdma_get_cm_event(channel, &got); });
        const EventOwner owned{got};
        if (owned && owned->event != type) {
            error = owned->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : -owned->status;
        }
        return error == 0 ? owned->id : nullptr;
    }

    int error = 0;
};

int connect_and_accept() {
    SocketAddress address = [] {
        const Spared spared;
        return SocketAddress{address_a(), fresh_port()};
    }();
    Steps steps;
    const ChannelOwner channel = steps.channel();  // shared, so that a refused request shows as a reject
    const ChannelOwner other = steps.channel();
    const IdOwner listener = steps.id(channel, RDMA_PS_TCP);
    const IdOwner client = steps.id(channel, RDMA_PS_TCP);
    steps.run([&] { return rdma_bind_addr(listener, address); });
    steps.run([&] { return rdma_listen(listener, 1); });
    steps.run([&] { return rdma_resolve_addr(client, nullptr, address, 5000); });
    steps.event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    steps.run([&] { return rdma_resolve_route(client, 5000); });
    steps.event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    steps.qp(client);
    steps.run([&] { return rdma_connect(client, nullptr); });
    const IdOwner server{steps.event(channel, RDMA_CM_EVENT_CONNECT_REQUEST)};
    steps.run([&] { return rdma_migrate_id(server, other); });
    steps.qp(server);
    steps.run([&] { return rdma_accept(server, nullptr); });
    steps.event(channel, RDMA_CM_EVENT_ESTABLISHED);
    steps.event(other, RDMA_CM_EVENT_ESTABLISHED);
    steps.run([&] { return rdma_disconnect(client); });
    steps.event(other, RDMA_CM_EVENT_DISCONNECTED);
    return steps.error;
}

int join_through_an_endpoint() {
    static SocketAddress group{"239.1.2.6", 0};
    Steps steps;
    const rdma_addrinfo hints{.ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_UDP};
    rdma_addrinfo* list = nullptr;
    rdma_cm_id* made = nullptr;
    steps.run([&] { return rdma_getaddrinfo(address_a(), "0", &hints, &list); });
    const Held<rdma_addrinfo> info{list};
    steps.run([&] { return rdma_create_ep(&made, info, nullptr, nullptr); });
    const IdOwner id{made};
    steps.qp(id);
    steps.run([&] { return rdma_join_multicast(id, group, nullptr); });
    steps.run([&] { return rdma_leave_multicast(id, group); });
    steps.run([&] { return Held<ibv_context*>{rdma_get_devices(nullptr)} ? 0 : -1; });
    return steps.error;
}

}  // namespace

TEST(connect_and_accept) {
    fail_each_call(connect_and_accept, {ECONNREFUSED});
}

// As in rdma-core, devices that can't be listed are no devices.
TEST(multicast) {
    fail_each_call(join_through_an_endpoint, {ENODEV});
}

TEST_WITHIN(first_use, 140) {
    fail_each_call_of_a_first_run(connect_and_accept, {ECONNREFUSED, ENODEV});
}
