// A call in the wrong state, or with nothing where something is needed, gives an errno.
#include <fcntl.h>
#include <malloc.h>
#include <netdb.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kernel/rdmacm/fixtures.hpp"

using namespace hawser::test;

namespace {

void assert_all_refuse(rdma_cm_id* id) {
    ibv_qp_init_attr qp = small_qp();
    ibv_qp_init_attr_ex qp_ex{.qp_type = IBV_QPT_XRC_RECV};
    ibv_srq_init_attr srq{.attr = {4, 1}};
    ibv_srq_init_attr_ex srq_ex{.comp_mask = IBV_SRQ_INIT_ATTR_TYPE, .srq_type = IBV_SRQT_XRC};
    ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT};
    rdma_conn_param parameters{};
    rdma_cm_id* request = nullptr;
    int mask = 0;
    assert_errno(rdma_resolve_route(id, 100), EINVAL);
    assert_errno(rdma_create_qp(id, nullptr, &qp), EINVAL);
    assert_errno(rdma_create_qp_ex(id, &qp_ex), EINVAL);
    assert_errno(rdma_create_srq(id, nullptr, &srq), EINVAL);
    assert_errno(rdma_create_srq_ex(id, &srq_ex), EINVAL);
    assert_errno(rdma_init_qp_attr(id, &attributes, &mask), EINVAL);
    assert_errno(rdma_connect(id, &parameters), EINVAL);
    assert_errno(rdma_accept(id, &parameters), EINVAL);
    assert_errno(rdma_reject(id, nullptr, 0), EINVAL);
    assert_errno(rdma_establish(id), EINVAL);
    assert_errno(rdma_notify(id, IBV_EVENT_COMM_EST), EINVAL);
    assert_errno(rdma_disconnect(id), EINVAL);
    assert_errno(rdma_get_request(id, &request), EINVAL);
    assert_errno(rdma_join_multicast(id, SocketAddress{"239.1.2.3", 0}, nullptr), EINVAL);
    assert_errno(rdma_bind_addr(id, nullptr), EINVAL);
    assert_errno(rdma_resolve_addr(id, nullptr, nullptr, 100), EINVAL);
    assert_errno(rdma_leave_multicast(id, nullptr), EINVAL);
    assert_errno(rdma_join_multicast_ex(id, nullptr, nullptr), EINVAL);
    assert_errno(rdma_set_option(id, 0, 0, nullptr, 1), EINVAL);
    assert_errno(rdma_set_local_ece(id, nullptr), EINVAL);
    assert_errno(rdma_get_remote_ece(id, nullptr), EINVAL);
    assert_errno(rdma_query_addrinfo(id, nullptr), EINVAL);
    rdma_destroy_qp(id);
    rdma_destroy_srq(id);
}

// Takes all descriptors but `spare` for as long as it lives.
struct DescriptorShortage {
    explicit DescriptorShortage(int spare) {
        getrlimit(RLIMIT_NOFILE, &usual);
        const int first_free = dup(0);
        close(first_free);
        const rlimit tight{static_cast<rlim_t>(first_free + spare), usual.rlim_max};
        assert_ok(setrlimit(RLIMIT_NOFILE, &tight));
    }
    ~DescriptorShortage() { setrlimit(RLIMIT_NOFILE, &usual); }

    rlimit usual{};
};

}  // namespace

TEST(an_id_with_no_device_refuses_what_needs_one) {
    const IdOwner id = make_id(nullptr);
    assert_all_refuse(id);
    ibv_wc completion{};
    assert_null(rdma_reg_msgs(id, &completion, 1));
    assert_errno(rdma_post_send(id, nullptr, &completion, 1, nullptr, 0), EINVAL);
    assert_errno(rdma_post_recvv(id, nullptr, nullptr, 0), EINVAL);
    assert_errno(rdma_get_recv_comp(id, &completion), EINVAL);
}

TEST(null_is_refused_everywhere) {
    assert_all_refuse(nullptr);
    rdma_cm_event* event = nullptr;
    assert_errno(rdma_create_id(nullptr, nullptr, nullptr, RDMA_PS_TCP), EINVAL);
    assert_errno(rdma_create_ep(nullptr, nullptr, nullptr, nullptr), EINVAL);
    assert_errno(rdma_destroy_id(nullptr), EINVAL);
    assert_errno(rdma_listen(nullptr, 1), EINVAL);
    assert_errno(rdma_migrate_id(nullptr, nullptr), EINVAL);
    assert_errno(rdma_get_cm_event(nullptr, &event), EINVAL);
    assert_errno(rdma_get_cm_event(make_channel(), nullptr), EINVAL);
    assert_errno(rdma_ack_cm_event(nullptr), EINVAL);
    assert_errno(rdma_getaddrinfo("192.0.2.1", nullptr, nullptr, nullptr), EINVAL);
    rdma_destroy_ep(nullptr);
    rdma_destroy_event_channel(nullptr);
    rdma_free_devices(nullptr);
    rdma_freeaddrinfo(nullptr);
}

TEST(a_misplaced_call_leaves_the_connection_alone) {
    Ends ends;
    assert_errno(rdma_connect(ends.client, nullptr), EINVAL);
    add_qp(ends.client);
    assert_errno(rdma_accept(ends.client, nullptr), EINVAL);
    rdma_conn_param too_deep{.responder_resources = 254};
    assert_errno(rdma_connect(ends.client, &too_deep), EINVAL);
    ends.request();
    assert_errno(rdma_accept(ends.server, nullptr), EINVAL);
    ends.answer();
    assert_errno(rdma_accept(ends.server, nullptr), EINVAL);
    assert_errno(rdma_connect(ends.client, nullptr), EINVAL);
    assert_errno(rdma_disconnect(ends.listener), EINVAL);
    assert_errno(rdma_reject(ends.listener, nullptr, 0), EINVAL);
    ibv_qp_init_attr second = small_qp();
    assert_errno(rdma_create_qp(ends.client, nullptr, &second), EINVAL);
    send_greeting(ends.client, ends.server);
}

TEST(an_id_may_outlive_its_channel) {
    ChannelOwner channel = make_channel();
    IdOwner id = listen_on(channel, fresh_port());
    channel.reset();
    assert_errno(rdma_listen(id, 1), EBADF);
    assert_ok(rdma_destroy_id(id.release()));
}

// Ceph shuts down in this order.
TEST(a_list_may_be_freed_after_the_program_closed_its_contexts) {
    ibv_context** list = rdma_get_devices(nullptr);
    listen_on(nullptr, fresh_port());
    mallopt(M_PERTURB, 0x55);  // so that any use of a closed context crashes
    for (ibv_context** context = list; *context != nullptr; ++context) {
        assert_int_equal(ibv_close_device(*context), 0);
    }
    rdma_free_devices(list);
    assert_int_equal(kernel_resources("pd"), 0);
}

TEST(a_synchronous_event_may_be_acknowledged_by_mistake) {
    const IdOwner id = route_to(nullptr, 1);
    assert_ok(rdma_ack_cm_event(id->event));
    assert_null(id->event);
}

TEST(start_up_without_descriptors_says_so_and_can_be_retried) {
    for (int spare = 0; spare < 3; ++spare) {
        const DescriptorShortage shortage{spare};
        rdma_cm_id* id = nullptr;
        assert_errno(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP), EMFILE);
        assert_errno(rdma_get_devices(nullptr) != nullptr ? 0 : -1, EMFILE);
    }
    Ends{}.establish();
}

TEST(a_device_that_failed_to_open_is_tried_again) {
    const IdOwner id = make_id(nullptr);
    {
        const DescriptorShortage shortage{0};
        assert_errno(rdma_bind_addr(id, SocketAddress{address_a(), 0}), EMFILE);
    }
    Ends{}.establish();
}

TEST(a_failed_create_qp_keeps_its_cause_and_leaves_nothing) {
    const IdOwner id = route_to(nullptr, 1);
    ibv_qp_init_attr attributes = small_qp();
    {
        const DescriptorShortage shortage{1};
        assert_errno(rdma_create_qp(id, nullptr, &attributes), EMFILE);
    }
    assert_null(attributes.recv_cq);
    assert_null(id->recv_cq);
    assert_int_equal(kernel_resources("cq"), 0);
    assert_ok(rdma_create_qp(id, nullptr, &attributes));
}

TEST(a_listener_without_descriptors_rejects_and_then_serves_again) {
    Ends ends;
    assert_ok(rdma_migrate_id(ends.listener, nullptr));
    assert_ok(fcntl(ends.listener->channel->fd, F_SETFL, O_NONBLOCK));
    add_qp(ends.client);
    assert_ok(rdma_connect(ends.client, nullptr));
    assert_true(event_waits(ends.listener->channel, 20000));
    {
        const DescriptorShortage shortage{0};
        rdma_cm_id* request = nullptr;
        assert_errno(rdma_get_request(ends.listener, &request), EAGAIN);
    }
    expect(ends.active, RDMA_CM_EVENT_REJECTED);
    assert_ok(rdma_migrate_id(ends.listener, ends.passive));
    ends.client = route_to(ends.active, ends.port);
    ends.establish();
}

TEST(a_connection_outlives_a_shortage_of_locked_memory) {
    Ends ends;
    ends.establish();
    rlimit limit{};
    assert_ok(getrlimit(RLIMIT_MEMLOCK, &limit));
    const rlimit tight{4096, limit.rlim_max};
    std::string buffer(65536, 'b');
    assert_ok(setrlimit(RLIMIT_MEMLOCK, &tight));
    const Held<ibv_mr> region{rdma_reg_msgs(ends.client, buffer.data(), buffer.size())};
    if (region && geteuid() == 0) {
        skip_test("root may lock any amount");
    }
    assert_errno(region ? 0 : -1, ENOMEM);
    assert_ok(setrlimit(RLIMIT_MEMLOCK, &limit));
    send_greeting(ends.client, ends.server);
}

TEST(clean_up_calls_keep_errno) {
    Ends ends;
    add_qp(ends.client);
    errno = EDOM;
    rdma_destroy_qp(ends.client);
    rdma_destroy_id(ends.client.release());
    ends.active.reset();
    assert_int_equal(errno, EDOM);
}

TEST(commands_that_the_kernel_lacks_are_unsupported) {
    const IdOwner id = listen_on(nullptr, fresh_port());
    if (rdma_write_cm_event(id, RDMA_CM_EVENT_USER, 0, 0) == 0) {
        skip_test("this kernel has commands 23 and 24");
    }
    assert_int_equal(errno, EOPNOTSUPP);
    assert_errno(rdma_write_cm_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0), EINVAL);
    const rdma_addrinfo from_subnet{.ai_flags = RAI_SA};
    assert_errno(rdma_resolve_addrinfo(id, nullptr, "name", &from_subnet), EOPNOTSUPP);
    assert_errno(rdma_resolve_addrinfo(id, address_a(), "7", nullptr), EOPNOTSUPP);
    rdma_addrinfo* list = nullptr;
    assert_errno(rdma_query_addrinfo(id, &list), ENOENT);
}

TEST(a_resolver_failure_is_returned_as_its_own_code) {
    const rdma_addrinfo hints{.ai_flags = RAI_NUMERICHOST};
    rdma_addrinfo* list = nullptr;
    assert_int_equal(rdma_getaddrinfo("not an address", "7", &hints, &list), EAI_NONAME);
    assert_errno(rdma_getaddrinfo(nullptr, nullptr, nullptr, &list), EINVAL);
}
