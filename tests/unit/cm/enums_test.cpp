// Numbers that C programs and kernels can put in an enum, and C++ can't read from one.
#include "common/base/c_enum.hpp"
#include "kernel/rdmacm/fixtures.hpp"
#include "unit/cm/scripted_kernel.hpp"

using namespace hawser::test;
using hawser::base::set_number;

// The entry points as a C program may call them.
extern "C" {
int create_id_by_number(rdma_event_channel*, rdma_cm_id**, void*, uint32_t) asm("rdma_create_id");
int notify_by_number(rdma_cm_id*, uint32_t) asm("rdma_notify");
int write_event_by_number(rdma_cm_id*, uint32_t, int, uint64_t) asm("rdma_write_cm_event");
const char* event_name_by_number(uint32_t) asm("rdma_event_str");
}

namespace {

// The second has the low bits of RDMA_PS_TCP, and the third those of IBV_QPT_RC and IBV_QPS_RTR.
constexpr uint32_t wild_numbers[] = {0x7777, 0x10106, 0x10002, UINT32_MAX};

}  // namespace

TEST(a_wild_port_space_is_invalid) {
    for (const uint32_t number : wild_numbers) {
        rdma_cm_id* id = nullptr;
        assert_errno(create_id_by_number(make_channel(), &id, nullptr, number), EINVAL);
    }
}

TEST(a_wild_port_space_or_qp_type_of_an_endpoint_is_invalid) {
    for (const uint32_t number : wild_numbers) {
        for (const auto field : {&rdma_addrinfo::ai_port_space, &rdma_addrinfo::ai_qp_type}) {
            const Held<rdma_addrinfo> info = address_info(address_a(), "7");
            info.get()->*field = static_cast<int>(number);
            rdma_cm_id* id = nullptr;
            assert_errno(rdma_create_ep(&id, info, nullptr, nullptr), EINVAL);
        }
    }
}

TEST(a_wild_event_type_is_invalid_and_has_no_name) {
    const IdOwner id = route_to(nullptr, 7);
    for (const uint32_t number : wild_numbers) {
        assert_errno(notify_by_number(id, number), EINVAL);
        assert_errno(write_event_by_number(id, number, 0, 0), EINVAL);
        assert_string_equal(event_name_by_number(number), "UNKNOWN EVENT");
    }
}

TEST(a_wild_qp_state_is_invalid) {
    const IdOwner id = route_to(nullptr, 7);
    for (const uint32_t number : wild_numbers) {
        ibv_qp_attr attributes{};
        int mask = 0;
        set_number(attributes.qp_state, number);
        assert_errno(rdma_init_qp_attr(id, &attributes, &mask), EINVAL);
    }
}

TEST(a_wild_qp_or_srq_type_is_invalid) {
    const IdOwner id = route_to(nullptr, 7);
    for (const uint32_t number : wild_numbers) {
        ibv_qp_init_attr plain = small_qp();
        set_number(plain.qp_type, number);
        assert_errno(rdma_create_qp(id, nullptr, &plain), EINVAL);
        ibv_qp_init_attr_ex extended{.cap = plain.cap};
        set_number(extended.qp_type, number);
        assert_errno(rdma_create_qp_ex(id, &extended), EINVAL);
        ibv_srq_init_attr_ex shared{.attr = {4, 1}, .comp_mask = IBV_SRQ_INIT_ATTR_TYPE};
        set_number(shared.srq_type, number);
        assert_errno(rdma_create_srq_ex(id, &shared), EINVAL);
    }
}

TEST(a_wild_event_from_the_kernel_arrives_as_an_unknown_one) {
    const ChannelOwner channel = make_channel();
    const IdOwner id = make_id(channel);
    ScriptedKernel& kernel = ScriptedKernel::get();
    for (const uint32_t number : {25U, 32U, 0x7777U}) {
        kernel.queue_event(kernel.next_handle - 1, number);
        rdma_cm_event* event = nullptr;
        assert_ok(rdma_get_cm_event(channel, &event));
        const EventOwner owner{event};
        assert_int_equal(event->event, std::min(number, 31U));
        assert_string_equal(rdma_event_str(event->event), "UNKNOWN EVENT");
    }
}
