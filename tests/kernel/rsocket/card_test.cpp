// Limits that cards have and software devices don't, put in front of the real device.
#include <dlfcn.h>

#include <atomic>

#include "cards/needs.hpp"
#include "sockets.hpp"

using namespace hawser::test;

namespace {

// As on mlx5, a send queue holds far fewer requests than the device's attributes say.
constexpr uint32_t deepest_card_queue = 2048;
std::atomic<int> deep_queue_error = 0;

Pair pair_with_deep_queues(int error) {
    deep_queue_error = error;
    return pair_with([](int fd) { rs.set(fd, SOL_RDMA, RDMA_SQSIZE, 8000); });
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
