// Limits that cards have and software devices don't, put in front of the real device.
#include <dlfcn.h>

#include <atomic>

#include "cards/needs.hpp"
#include "sockets.hpp"
#include "support/devices.hpp"

using namespace hawser::test;

namespace {

// As on mlx5, a send queue holds far fewer requests than the device's attributes say.
constexpr uint32_t deepest_card_queue = 2048;
std::atomic<int> deep_queue_error = 0;

Pair pair_with_deep_queues(int error) {
    deep_queue_error = error;
    return pair_with([](int fd) { rs.set(fd, SOL_RDMA, RDMA_SQSIZE, 8000); });
}

std::atomic<bool> completions_are_hidden = false;  // so that the service thread can't collect first
std::atomic<bool> posts_are_refused = false;  // as by cxgb4 and soft iWARP, once a queue pair has stopped
ibv_context_ops card_operations;

int poll_unless_hidden(ibv_cq* queue, int capacity, ibv_wc* completions) {
    return completions_are_hidden ? 0 : card_operations.poll_cq(queue, capacity, completions);
}

int post_unless_refused(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
    if (!posts_are_refused) {
        return card_operations.post_send(qp, request, refused);
    }
    completions_are_hidden = false;
    *refused = request;
    return EINVAL;
}

Pair pair_on_a_card_that_may_refuse() {
    for (ibv_context* device : opened_devices()) {
        card_operations = device->ops;
        device->ops.poll_cq = poll_unless_hidden;
        device->ops.post_send = post_unless_refused;
    }
    return rs.pair();
}

}  // namespace

extern "C" [[gnu::visibility("default")]] ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    if (deep_queue_error != 0 && qp_init_attr->cap.max_send_wr > deepest_card_queue) {
        errno = deep_queue_error;
        return nullptr;
    }
    return reinterpret_cast<decltype(&ibv_create_qp)>(dlsym(RTLD_NEXT, "ibv_create_qp"))(pd, qp_init_attr);
}

TEST(a_send_queue_shrinks_to_what_the_card_takes) {
    need_the_guest();
    const Pair pair = pair_with_deep_queues(EINVAL);
    for (const int fd : {pair.client, pair.server}) {
        assert_in_range(rs.get(fd, SOL_RDMA, RDMA_SQSIZE), 513, deepest_card_queue);
        assert_in_range(rs.get(fd, SOL_RDMA, RDMA_INLINE),
                        card().most_inline >= 64 ? 64 : card().most_inline / 2, 4096);
    }
    check_transfer(pair, 200000, 3000);
}

TEST(a_queue_that_cannot_be_locked_shrinks_to_the_default) {
    const Pair pair = pair_with_deep_queues(ENOMEM);
    assert_int_equal(rs.get(pair.client, SOL_RDMA, RDMA_SQSIZE), 384);
    check_transfer(pair, 200000, 3000);
}

// The reader has a backlog, so it doesn't poll. Its next post is the one that returns half of its buffer.
TEST(a_refused_post_loses_nothing_that_had_arrived) {
    constexpr size_t backlog = 100000;
    constexpr size_t tail = 1000;
    const Pair pair = pair_on_a_card_that_may_refuse();
    const std::string all = pattern(backlog + tail);
    rs.put(pair.client, all.substr(0, backlog));
    assert_true(eventually([&] { return rs.take(pair.server, backlog, MSG_PEEK).size() == backlog; }));
    completions_are_hidden = true;
    rs.put(pair.client, all.substr(backlog));
    usleep(500'000);
    posts_are_refused = true;
    std::string got;
    while (got.size() < all.size()) {
        const std::string more = rs.take(pair.server, tail, 0);
        assert_false(more.empty());
        got += more;
    }
    assert_bytes(got, all);
}
