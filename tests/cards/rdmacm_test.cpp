// librdmacm's own calls on a card.
#include "cards/removal.hpp"
#include "kernel/rdmacm/fixtures.hpp"

using namespace hawser::test;

namespace {

IdOwner bound_to_second_device(rdma_event_channel* channel) {
    IdOwner id = make_id(channel);
    assert_ok(rdma_bind_addr(id, SocketAddress{address_b(), 0}));
    return id;
}

}  // namespace

TEST(a_refused_qp_has_an_errno_of_its_own) {
    if (card().excess_inline == CardProfile::ExcessInline::cut_to_the_most) {
        skip_test("this card grants less instead");
    }
    const IdOwner id = bound_to_second_device(nullptr);
    ibv_qp_init_attr attributes = small_qp();
    attributes.cap.max_inline_data = 60'000;
    errno = EEXIST;
    assert_errno(rdma_create_qp(id, nullptr, &attributes), EINVAL);
}

TEST(a_refused_post_has_a_positive_errno) {
    Ends ends;
    ends.establish();
    assert_ok(rdma_disconnect(ends.client));
    errno = 0;
    const int returned = rdma_post_send(ends.client, nullptr, nullptr, 0, nullptr, 0);
    assert_true(returned == 0 ? card().post_to_stopped_qp == 0 : errno > 0);
}

TEST(an_ids_queues_are_freed_after_its_card_has_gone) {
    const ChannelOwner channel = make_channel();
    const int descriptors = open_descriptors();
    IdOwner id = make_id(channel);
    assert_ok(rdma_resolve_addr(id, SocketAddress{address_b(), 0}, SocketAddress{address_a(), 1}, 5000));
    expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    add_qp(id);
    const std::jthread replugging = replug_second_device();
    expect(channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
    id.reset();
    expect_nothing_left_of_removed_card(descriptors);
}
